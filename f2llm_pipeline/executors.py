"""Run independent tasks in this process, on local workers or on Ray."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import loky
import psutil
import pyarrow as pa

from f2llm_pipeline import progress
from f2llm_pipeline.errors import F2LLMError

T = TypeVar("T")

EXECUTORS = ("local", "ray")
MAX_DEFAULT_WORKERS = 8
# Below this much input, starting workers costs more than they save.
WORTH_WORKERS_BYTES = 100 << 20
_WORKER_ENVIRONMENT = {
    # loky would take a memory-mapped table for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    # BLAS goes unused, but its threads would spin at start-up.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each batch's memory back to the kernel, and fault it in again.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
}
_DEAD_WORKER = (
    "A worker died, most often for lack of memory. Run the same command again, perhaps with "
    "fewer workers: finished work is kept."
)


@dataclass(frozen=True)
class Task(Generic[T]):
    run: Callable[[], T]  # picklable
    size: int  # in the unit of the progress bar
    bytes: int  # roughly what it decodes


Results = Iterator[tuple[int, T]]


class Executor:
    """Runs tasks one by one in this process. Subclasses spread them out."""

    def __init__(self, show_progress: bool = True) -> None:
        self.show_progress = show_progress

    def each(self, label: str, tasks: Sequence[Task[T]], unit: str = " rows") -> Results[T]:
        """Yield each task's index and result as it finishes."""
        sizes = [task.size for task in tasks]
        with closing(progress.Bar(label, sizes, unit, self.show_progress)) as bar:
            for index, result in self._run(tasks, bar) if tasks else ():
                bar.finish(index)
                yield index, result

    def all(self, label: str, tasks: Sequence[Task[T]], unit: str = " rows") -> list[T]:
        results = dict(self.each(label, tasks, unit))
        return [results[index] for index in range(len(tasks))]

    def _run(self, tasks: Sequence[Task[T]], bar: progress.Bar) -> Results[T]:
        for index, task in enumerate(tasks):
            with progress.listening(partial(bar.advance, index)):
                result = task.run()
            yield index, result

    def close(self) -> None:
        """Stop whatever is still running."""


def _largest_first(tasks: Sequence[Task[T]]) -> list[int]:
    """Tasks of like size stay in order, so that output can be joined while work goes on."""
    return sorted(range(len(tasks)), key=lambda index: -tasks[index].bytes.bit_length())


class LocalWorkers(Executor):
    """Fresh processes, which need no `__main__` guard and inherit no threads."""

    def __init__(self, workers: int | None = None, show_progress: bool = True) -> None:
        super().__init__(show_progress)
        if workers is not None and workers < 1:
            raise F2LLMError(f"{workers} workers cannot do the work. Give 1 or more.")
        free_gb = psutil.virtual_memory().available >> 30
        self._workers = workers or max(1, min(loky.cpu_count(), MAX_DEFAULT_WORKERS, free_gb))
        self._least_bytes = 0 if workers else WORTH_WORKERS_BYTES
        self._pool: Any = None
        self._reports: Any = None

    def _run(self, tasks: Sequence[Task[T]], bar: progress.Bar) -> Results[T]:
        small = sum(task.bytes for task in tasks) < self._least_bytes
        if self._workers == 1 or (self._pool is None and (small or len(tasks) == 1)):
            yield from super()._run(tasks, bar)
            return
        if self._pool is None:
            self._reports = loky.backend.get_context().SimpleQueue()
            self._pool = loky.ProcessPoolExecutor(
                self._workers,
                initializer=_start_worker,
                initargs=(self._reports, os.getpid()),
                env=_WORKER_ENVIRONMENT,
            )
        try:
            running = {
                self._pool.submit(_run_reporting, tasks[index].run, index): index
                for index in _largest_first(tasks)
            }
            while running:
                finished = wait(running, 0.1, FIRST_COMPLETED).done
                while not self._reports.empty():
                    bar.advance(*self._reports.get())
                for future in finished:
                    yield running.pop(future), future.result()
        except BrokenExecutor:
            raise F2LLMError(_DEAD_WORKER) from None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def keep_pandas_out() -> None:
    """For processes of our own. Arrow looks for pandas once, and importing it costs 0.5 s."""
    sys.meta_path.insert(0, _NoPandas())
    try:
        pa.array([0])
    finally:
        del sys.meta_path[0]


_worker_reports: Any = None


def _start_worker(reports: Any, parent: int) -> None:
    global _worker_reports
    _worker_reports = reports
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    keep_pandas_out()


def _exit_with(parent: int) -> None:
    """A killed build must leave no worker writing into its folder."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _run_reporting(run: Callable[[], T], index: int) -> T:
    with progress.listening(lambda amount: _worker_reports.put((index, amount))):
        return run()


def _run_on_ray(run: Callable[[], T]) -> T:
    keep_pandas_out()
    return run()


class RayCluster(Executor):
    """Ray schedules the tasks, and reruns those whose worker dies."""

    def __init__(self, address: str | None = None, show_progress: bool = True) -> None:
        super().__init__(show_progress)
        try:
            import ray
        except ImportError:
            raise F2LLMError('Ray is not installed. In a clone: pip install ".[ray]"') from None
        self._ray: Any = ray
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            try:
                ray.init(address, logging_level="error")
            except (ConnectionError, ValueError) as error:
                raise F2LLMError(f"Ray could not start: {error} Check --ray-address.") from None

    def _run(self, tasks: Sequence[Task[T]], bar: progress.Bar) -> Results[T]:
        ray = self._ray
        remote = ray.remote(_run_on_ray)
        running = {remote.remote(tasks[index].run): index for index in _largest_first(tasks)}
        try:
            while running:
                (finished,), _ = ray.wait(list(running))
                yield running.pop(finished), ray.get(finished)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError:
            raise F2LLMError(_DEAD_WORKER) from None
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()


def make_executor(
    kind: str, workers: int | None, ray_address: str | None, show_progress: bool
) -> Executor:
    if kind not in EXECUTORS:
        raise F2LLMError(f"executor={kind!r} is not valid. Give {' or '.join(EXECUTORS)}.")
    if (workers if kind == "ray" else ray_address) is not None:
        raise F2LLMError(
            "--ray-address needs --executor ray, and --workers is for local workers only."
        )
    return (
        RayCluster(ray_address, show_progress)
        if kind == "ray"
        else LocalWorkers(workers, show_progress)
    )
