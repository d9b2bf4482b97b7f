"""Decoding in the background while the caller works on the batches before."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import count

# At first, the caller may want just the first rows, or may be about to open nine more files.
_FIRST_ITEMS = 4
_FIRST_DEPTH = 2
# One lock a thread, held while it decodes. A fork takes them all, so no child inherits half a read.
_BUSY = (threading.Lock(), threading.Lock())
if hasattr(os, "register_at_fork"):
    for _lock in _BUSY:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


@dataclass
class _Decoder:
    busy: threading.Lock
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    readers: int = 0


@cache
def _decoders(process: int) -> list[_Decoder]:
    """Shared by a process's readers, because each thread keeps a heap. A fork needs its own."""
    return [_Decoder(lock) for lock in _BUSY]


def read_ahead[T](items: Iterator[T], depth: Callable[[], int]) -> Generator[T]:
    """Each item is a job of its own, so an abandoned iterator leaves no thread waiting."""
    # Readers that follow one another all get the first, and so reuse its heap.
    decoder = min(_decoders(os.getpid()), key=lambda each: each.readers)
    decoder.readers += 1

    def advance() -> T | None:
        with decoder.busy:
            return next(items, None)

    coming = deque(decoder.thread.submit(advance) for _ in range(_FIRST_DEPTH))
    try:
        for taken in count():
            if (item := coming.popleft().result()) is None:
                return
            lacking = (depth() if taken >= _FIRST_ITEMS else _FIRST_DEPTH) - len(coming)
            coming.extend(decoder.thread.submit(advance) for _ in range(lacking))
            yield item
    finally:
        decoder.readers -= 1
        for job in coming:
            job.cancel()
