"""Tasks, and running them in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from f2llm_pipeline.executors import progress

DEAD_WORKER = (
    "A worker died, most often for lack of memory. Run the same command again, perhaps with "
    "fewer workers: finished work is kept."
)


@dataclass(frozen=True)
class Task[T]:
    run: Callable[[], T]  # picklable
    size: int  # in the unit of the progress bar
    bytes: int  # roughly what it decodes
    is_joined: bool = False  # its output has to be copied if it runs out of turn


type Results[T] = Iterator[tuple[int, T]]


class Executor:
    """Runs tasks one by one in this process. Subclasses spread them out."""

    workers = 1

    def __init__(self, show_progress: bool = True) -> None:
        self.show_progress = show_progress

    def each[T](self, label: str, tasks: Sequence[Task[T]], unit: str = " rows") -> Results[T]:
        """Yield each task's index and result as it finishes."""
        sizes = [task.size for task in tasks]
        with closing(progress.Bar(label, sizes, unit, self.show_progress)) as bar:
            for index, result in self._run(tasks, bar) if tasks else ():
                bar.finish(index)
                yield index, result

    def all[T](self, label: str, tasks: Sequence[Task[T]], unit: str = " rows") -> list[T]:
        results = dict(self.each(label, tasks, unit))
        return [results[index] for index in range(len(tasks))]

    def _run[T](self, tasks: Sequence[Task[T]], bar: progress.Bar) -> Results[T]:
        for index, task in enumerate(tasks):
            with progress.listening(partial(bar.advance, index)):
                result = task.run()
            yield index, result

    def close(self) -> None:
        """Stop whatever is still running."""


def start_order[T](tasks: Sequence[Task[T]], workers: int) -> list[int]:
    """Source order, so that output can be taken in while work goes on, but stragglers first.

    A straggler would still be running when the other workers have finished all that follows it.
    Where output is joined, a short wait for it is cheaper than the copy.
    """
    stragglers, others, following = [], [], 0
    even_share = sum(task.bytes for task in tasks) // workers
    slack = max(1, even_share // (3 if any(task.is_joined for task in tasks) else 16))
    for index, task in reversed(list(enumerate(tasks))):
        if task.bytes - following // max(1, workers - 1) > slack:
            stragglers.append(index)
        else:
            others.append(index)
            following += task.bytes
    # Tasks of about one size keep their order, since neighbours share a footer.
    stragglers.sort(key=lambda index: (-round(tasks[index].bytes / slack), index))
    return stragglers + others[::-1]
