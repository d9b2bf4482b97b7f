"""Threads that do not hold up Python's exit, as a request that is waiting out an outage would."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class DaemonPool:
    def __init__(self, threads: int) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        for _ in range(threads):
            threading.Thread(target=self._work, daemon=True).start()

    def submit[T](self, call: Callable[[], T]) -> Future[T]:
        self._jobs.put((outcome := Future[T](), call))
        return outcome

    def _work(self) -> None:
        while True:
            settle(*self._jobs.get())


def settle[T](outcome: Future[T], call: Callable[[], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)
