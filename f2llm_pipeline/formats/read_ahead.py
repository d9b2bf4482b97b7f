"""Decoding in the background while the caller works on the batches before."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle

# One lock a thread, held while it decodes. A fork takes them all, so no child inherits half a read.
_BUSY = (threading.Lock(), threading.Lock())
if hasattr(os, "register_at_fork"):
    for _lock in _BUSY:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


@cache
def _threads(process: int) -> Iterator[tuple[ThreadPoolExecutor, threading.Lock]]:
    """Shared by a process's readers, because each thread keeps a heap. A fork needs its own."""
    return cycle([(ThreadPoolExecutor(1), lock) for lock in _BUSY])


def read_ahead[T](items: Iterator[T], depth: int) -> Generator[T]:
    """Each item is a job of its own, so an abandoned iterator leaves no thread waiting."""
    thread, busy = next(_threads(os.getpid()))

    def advance() -> T | None:
        with busy:
            return next(items, None)

    coming = deque(thread.submit(advance) for _ in range(depth))
    try:
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(advance))
            yield item
    finally:
        for job in coming:
            job.cancel()
