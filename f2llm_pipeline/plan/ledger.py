"""One byte for each row of the source, saying what becomes of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.hashing import row_keys
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.statistics import RowStatistic, Usability
from f2llm_pipeline.rows.counts import Fate, count_fates
from f2llm_pipeline.sources.source import RowFile

_BLOCK_ROWS = 1 << 19


@dataclass(frozen=True)
class Block:
    """Some rows of one file."""

    job: Job
    file: RowFile
    rows: Array  # in the file
    places: Array  # in the ledger

    def keys(self, purpose: str) -> Array:
        return row_keys(purpose, self.job.recipe.seed, self.file.path, self.rows)

    def statistic(self, statistic: RowStatistic) -> Array:
        return np.asarray(statistic.load(self.file, self.job.cache)[self.rows])


class Ledger:
    """Starts from each row's usability. Rows that are still TRAIN are in the running."""

    def __init__(self, job: Job) -> None:
        self.job = job
        files = job.source.files
        self._starts = [0, *accumulate(file.rows for file in files)]
        self.fates = np.empty(self._starts[-1], np.uint8)
        usability = Usability.under(job.recipe)
        for file, fates in zip(files, self.by_file(), strict=True):
            fates[:] = file.fate_of_all(job.recipe) or usability.load(file, job.cache)

    def by_file(self) -> list[Array]:
        return np.split(self.fates, self._starts[1:-1])

    def blocks(self, *fates: Fate, source: str | None = None) -> Iterator[Block]:
        """The rows with one of these fates (TRAIN if none is given), a bounded block at a time."""
        wanted = np.isin(np.arange(len(Fate)), fates or [Fate.TRAIN])
        for file, start, own in zip(
            self.job.source.files, self._starts, self.by_file(), strict=False
        ):
            if source is not None and file.name != source:
                continue
            for first in range(0, len(own), _BLOCK_ROWS):
                rows = first + np.flatnonzero(wanted[own[first : first + _BLOCK_ROWS]])
                if len(rows):
                    yield Block(self.job, file, rows, start + rows)

    def counts(self) -> Counter[str]:
        # File by file, because counting widens each byte to eight.
        return sum(map(count_fates, self.by_file()), Counter())

    def running(self) -> int:
        return self.counts()["train"]
