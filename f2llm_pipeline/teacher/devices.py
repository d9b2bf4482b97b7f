"""The devices that a teacher runs on, and which of them is this process's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import loky
from filelock import FileLock, Timeout

from f2llm_pipeline.base.errors import F2LLMError

_CPU_INFO = Path("/proc/cpuinfo")


def local_devices(given: Sequence[str]) -> tuple[str, ...]:
    import torch

    if tuple(given) in (("auto",), ()):
        gpus = tuple(f"cuda:{number}" for number in range(torch.cuda.device_count()))
        return gpus or ("mps" if torch.backends.mps.is_available() else "cpu",)
    for name in given:
        try:
            device = torch.device(name)
            backend = torch.get_device_module(device)
            is_here = backend.is_available() and (device.index or 0) < backend.device_count()
        except RuntimeError:
            is_here = False
        if not is_here:
            have = " ".join(local_devices(()))
            raise F2LLMError(f"PyTorch has no device {name!r} here. Give --devices {have}.")
    return tuple(given)


@dataclass(frozen=True)
class Devices:
    names: tuple[str, ...]  # empty on Ray, which shows each task only its own GPU
    locks: Path

    def mine(self) -> str:
        if len(self.names) > 1:
            return _claim(self)[0]
        return (self.names or local_devices(()))[0]


@cache
def _claim(devices: Devices) -> tuple[str, FileLock]:
    """There are as many workers as devices, and each holds one's lock for as long as it lives."""
    import torch

    if "cpu" in devices.names:
        torch.set_num_threads(max(1, loky.cpu_count() // len(devices.names)))
    while True:  # a worker that has just ended may still hold one
        for number, name in enumerate(devices.names):
            with suppress(Timeout):
                (lock := FileLock(devices.locks / str(number))).acquire(timeout=0.01)
                return name, lock


def has_bfloat16(device: Any) -> bool:
    """In hardware: emulating it is slower than float32."""
    import torch

    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    flags = _CPU_INFO.read_text().split() if device.type == "cpu" and _CPU_INFO.exists() else ()
    return "avx512_bf16" in flags
