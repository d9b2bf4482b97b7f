"""A download that is filled in by whichever processes read the file, in any order.

So no byte is fetched twice, though planning reads a few columns before conversion reads them all.
"""

import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import xxhash

from f2llm_pipeline.base.arrays import Array

BLOCK_BYTES = 64 << 10
_DIGEST = np.dtype("<u8")


@dataclass(frozen=True)
class PartialFile:
    """A sparse file, with a digest of each block that it holds. A damaged one counts as absent."""

    path: Path
    size: int

    def _beside(self, suffix: str) -> Path:
        return self.path.with_suffix(f".{suffix}.incomplete")

    def start(self) -> None:
        """Let readers add to it, for as long as this process lives."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():  # the digests would vouch for blocks that are gone
            self._beside("blocks").unlink(missing_ok=True)
        for path in (self.path, self._beside("blocks")):
            path.touch()
        self._beside("owner").write_text(str(os.getpid()))

    def stop(self) -> None:
        self._beside("owner").unlink(missing_ok=True)

    def remove(self) -> None:
        for path in (self.path, self._beside("blocks"), self._beside("owner")):
            path.unlink(missing_ok=True)

    def is_growing(self) -> bool:
        try:
            return bool(psutil.pid_exists(int(self._beside("owner").read_text())))
        except FileNotFoundError, ValueError:
            return False

    def missing_blocks(self) -> Array:
        count = -(-self.size // BLOCK_BYTES)
        if not self.path.exists():
            return np.arange(count)
        stored = self._read(self._beside("blocks"), 0, count * _DIGEST.itemsize)
        return np.flatnonzero(np.frombuffer(stored, _DIGEST) == 0)

    def missing_bytes(self) -> int:
        return min(self.size, len(self.missing_blocks()) * BLOCK_BYTES)

    @staticmethod
    def _read(path: Path, start: int, count: int) -> bytes:
        """What has not been written reads as zeros."""
        try:
            with path.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), count, start).ljust(count, b"\0")
        except FileNotFoundError:
            return bytes(count)

    @staticmethod
    def _digests(content: bytes) -> Array:
        view = memoryview(content)
        blocks = (view[start : start + BLOCK_BYTES] for start in range(0, len(view), BLOCK_BYTES))
        return np.fromiter(map(xxhash.xxh3_64_intdigest, blocks), _DIGEST)

    def read(self, start: int, stop: int, fetch: Callable[[int, int], bytes]) -> bytes:
        """From the disk as far as it can, and the rest by `fetch`."""
        first, end = start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)
        low, high = first * BLOCK_BYTES, min(end * BLOCK_BYTES, self.size)
        stored = self._read(
            self._beside("blocks"), first * _DIGEST.itemsize, (end - first) * _DIGEST.itemsize
        )
        if not any(stored):
            if not self.is_growing():
                return fetch(start, stop)
            return self._keep(low, fetch(low, high))[start - low : stop - low]
        content = self._read(self.path, low, high - low)
        missing = self._digests(content) != np.frombuffer(stored, _DIGEST)
        gaps = np.flatnonzero(np.diff([False, *missing, False])).reshape(-1, 2) * BLOCK_BYTES
        for gap_start, gap_stop in gaps.clip(max=len(content)).tolist():
            fetched = self._keep(low + gap_start, fetch(low + gap_start, low + gap_stop))
            content = content[:gap_start] + fetched + content[gap_stop:]
        return content[start - low : stop - low]

    def mapped(self, start: int, content: bytes) -> bytes | memoryview:
        """The same bytes from the disk, if they are there, so that holding them costs no memory."""
        low = start - start % BLOCK_BYTES
        with suppress(OSError, ValueError), self.path.open("rb", buffering=0) as file:
            size = start - low + len(content)
            kept = mmap.mmap(
                file.fileno(), size, access=mmap.ACCESS_READ, offset=low, trackfd=False
            )
            if content.startswith(view := memoryview(kept)[start - low :]):
                kept.madvise(mmap.MADV_DONTNEED)
                return view
        return content

    def _keep(self, start: int, content: bytes) -> bytes:
        if self.is_growing():
            # Another build may have finished the file and moved it away. The digests are opened
            # first, so that those of a new download never vouch for a write to the old one.
            with (
                suppress(FileNotFoundError),
                self._beside("blocks").open("r+b") as digests,
                self.path.open("r+b") as file,
            ):
                file.seek(start)
                file.write(content)
                file.flush()
                digests.seek(start // BLOCK_BYTES * _DIGEST.itemsize)
                digests.write(self._digests(content).tobytes())
        return content
