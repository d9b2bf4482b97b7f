"""Progress bars, fed by whichever process is reading rows."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tqdm.auto import tqdm

_listeners: list[Callable[[int], None]] = []


def report(amount: int) -> None:
    """Say that the running task has got through `amount` more of its size."""
    for listener in _listeners[-1:]:
        listener(amount)


@contextmanager
def listening(listener: Callable[[int], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


class Bar:
    """One bar over many tasks of known sizes."""

    def __init__(self, label: str, sizes: Sequence[int], unit: str, shown: bool) -> None:
        self._left = list(sizes)
        self._bar = tqdm(
            desc=label,
            total=sum(sizes),
            unit=unit,
            unit_scale=True,
            disable=not (shown and sizes),
            mininterval=0.1 if sys.stderr.isatty() else 2,
        )

    def advance(self, task: int, amount: int) -> None:
        amount = min(amount, self._left[task])
        self._left[task] -= amount
        self._bar.update(amount)

    def finish(self, task: int) -> None:
        self.advance(task, self._left[task])

    def close(self) -> None:
        self._bar.close()
