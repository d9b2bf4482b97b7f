"""Timing whole processes, and watching their memory."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from benchmarks import forms, generate
from f2llm_pipeline.executors.local import WORKER_ENVIRONMENT

CLI = (sys.executable, "-m", "f2llm_pipeline")
# About what the largest job downloads, writes and holds.
TOUCHED_BYTES = 7 << 30


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the most private memory that any one process held
    output: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def _private_bytes(process):
    with suppress(psutil.Error):
        memory = process.memory_info()
        return memory.rss - memory.shared
    return 0


def _touch_free_memory():
    """A virtual machine hands free pages to its host, and taking them back can cost 3 s a GB.

    Without this, a job is up to twice as fast when it follows one that has just freed memory.
    """
    np.ones(min(TOUCHED_BYTES, psutil.virtual_memory().available // 2), np.uint8)


def run(command, env):
    _touch_free_memory()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = psutil.Popen(
            list(map(str, command)), env=env, stdout=output, stderr=subprocess.STDOUT
        )
        peak, family, ticks = 0, [], 0
        while child.poll() is None:
            if ticks % 20 == 0:  # listing processes is slow enough to disturb the timing
                with suppress(psutil.Error):
                    family = [child, *child.children(recursive=True)]
            peak, ticks = max([peak, *map(_private_bytes, family)]), ticks + 1
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0)
        if child.returncode:
            raise SystemExit(f"{command} failed:\n{output.read()[-3000:]}")
        return Cost(seconds, peak / 1e6, output.read())


def module(name, *arguments):
    return (sys.executable, "-m", f"benchmarks.{name}", *arguments)


def floor_command(*arguments):
    """With the allocators set as in our workers, or it would be no floor."""
    settings = (f"{name}={value}" for name, value in WORKER_ENVIRONMENT.items())
    return ("env", *settings, *module("floor", *arguments))


def warm(source):
    """A virtual machine may drop idle files from its page cache, and the next job would pay."""
    for path in filter(Path.is_file, [source, *source.rglob("*")]):
        with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere, 1 << 20)


@dataclass(frozen=True)
class Bench:
    folder: Path
    rows: int
    runs: dict = field(default_factory=dict)

    @property
    def out(self):
        """A folder that is empty at the start of each run, and holds its caches too."""
        return self.folder / "run"

    def data(self, layout, label="", rows=None, settings=None, **shape):
        shape = generate.Shape(rows or self.rows, **shape)
        folder = self.folder / f"{layout}-{label or 'plain'}-{shape.rows}"
        if not folder.exists():
            make = generate.LAYOUTS.get(layout, forms.write)
            make(folder.with_suffix(".partial"), shape, **(settings or {}))
            folder.with_suffix(".partial").rename(folder)
        return folder

    def fastest(self, job, cost):
        """Of this run of the job and those of earlier rounds, the least time and most memory."""
        (costs := self.runs.setdefault(job, [])).append(cost)
        seconds = min(each.seconds for each in costs)
        return Cost(seconds, max(each.megabytes for each in costs), cost.output)

    def time(self, *command):
        """A cold run: no cache of ours or of `datasets`, only the page cache."""
        self.clear()
        for source in (each for each in command if isinstance(each, Path)):
            warm(source)
        env = {**os.environ, "HF_DATASETS_CACHE": str(self.out / "cache")}
        return self.fastest(command, run(command, env))

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir(parents=True)
        os.sync()

    def build(self, names, source, *options, out="rows.jsonl"):
        where = ("--source", source, "--out", self.out / out, "--quiet")
        return self.time(*CLI, "build", *names.split(), *where, *options)

    def module(self, name, *arguments):
        return self.time(*module(name, *arguments))


def table(*header):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
