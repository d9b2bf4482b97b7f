"""Running tasks on this machine's cores."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from typing import Any

import loky
import pyarrow as pa

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.executors import memory, progress
from f2llm_pipeline.executors.base import DEAD_WORKER, Executor, Results, Task, start_order
from f2llm_pipeline.executors.startup import keep_pandas_out

MAX_DEFAULT_WORKERS = 8
# Below this much input, starting workers costs more than they save.
WORTH_WORKERS_BYTES = 100 << 20
WORKER_ENVIRONMENT = {
    # loky would take a memory-mapped table for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    # BLAS goes unused, but its threads would spin at start-up.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each batch's memory back to the kernel, and fault it in again.
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    # So would Arrow's allocator, every second. Five seconds hold about 40 MB more.
    "MIMALLOC_PURGE_DELAY": "5000",
}
_MOST_DECODING_THREADS = 4  # each keeps a heap
# Rows are short-lived dicts without cycles, which the collector would go through for nothing.
_OBJECTS_A_COLLECTION = 100_000


class LocalWorkers(Executor):
    """Fresh processes, which need no `__main__` guard and inherit no threads."""

    def __init__(self, workers: int | None = None, show_progress: bool = True) -> None:
        super().__init__(show_progress)
        if workers is not None and workers < 1:
            raise F2LLMError(f"{workers} workers cannot do the work. Give 1 or more.")
        free_gb = memory.usable_bytes() >> 30
        self.workers = workers or max(1, min(loky.cpu_count(), MAX_DEFAULT_WORKERS, free_gb))
        self._least_bytes = 0 if workers else WORTH_WORKERS_BYTES
        self._pool: Any = None
        self._reports: Any = None

    def _run[T](self, tasks: Sequence[Task[T]], bar: progress.Bar) -> Results[T]:
        small = sum(task.bytes for task in tasks) < self._least_bytes
        if self.workers == 1 or (self._pool is None and (small or len(tasks) == 1)):
            yield from super()._run(tasks, bar)
            return
        if self._pool is None:
            self._reports = loky.backend.get_context().SimpleQueue()
            self._pool = loky.ProcessPoolExecutor(
                self.workers,
                initializer=_start_worker,
                initargs=(self._reports, os.getpid(), self._decoding_threads()),
                env=WORKER_ENVIRONMENT,
            )
        try:
            running = {
                self._pool.submit(_run_reporting, tasks[index].run, index): index
                for index in start_order(tasks, self.workers)
            }
            while running:
                finished = wait(running, 0.1, FIRST_COMPLETED).done
                while not self._reports.empty():
                    bar.advance(*self._reports.get())
                for future in finished:
                    yield running.pop(future), future.result()
        except BrokenExecutor:
            raise F2LLMError(DEAD_WORKER) from None

    def _decoding_threads(self) -> int:
        """At least two, so that the largest file can use a core that another worker has left."""
        return int(min(max(2, loky.cpu_count() // self.workers), _MOST_DECODING_THREADS))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


_worker_reports: Any = None


def _start_worker(reports: Any, parent: int, decoding_threads: int) -> None:
    global _worker_reports
    _worker_reports = reports
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    keep_pandas_out()
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    pa.set_cpu_count(min(pa.cpu_count(), decoding_threads))


def _exit_with(parent: int) -> None:
    """A killed build must leave no worker writing into its folder."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _run_reporting[T](run: Callable[[], T], index: int) -> T:
    with progress.listening(lambda amount: _worker_reports.put((index, amount))):
        return run()
