"""One byte for each row of the source, saying what becomes of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.hashing import row_keys
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.statistics import RowStatistic, SourceNumbers, Usability
from f2llm_pipeline.rows.counts import Fate, count_fates
from f2llm_pipeline.sources.row_file import RowFile

_BLOCK_ROWS = 1 << 19


@dataclass(frozen=True)
class Block:
    """Some rows of one file."""

    job: Job
    file: RowFile
    rows: Array  # in the file
    places: Array  # in the ledger

    def keys(self, purpose: str, seed: int | None = None) -> Array:
        seed = self.job.recipe.seed if seed is None else seed
        return row_keys(purpose, seed, self.file.path, self.rows)

    def statistic(self, statistic: RowStatistic) -> Array:
        return np.asarray(statistic.load(self.file, self.job.cache)[self.rows])

    def places_by_source(self) -> Iterator[tuple[str, Array]]:
        """Each source, with the places of its rows in this block."""
        if len(self.file.sources) == 1:
            yield self.file.sources[0], np.arange(len(self.rows))
            return
        numbers = self.statistic(SourceNumbers(self.file.sources))
        order = np.argsort(numbers, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield self.file.sources[numbers[own[0]]], own

    def by_source(self) -> Iterator[tuple[str, Block]]:
        if len(self.file.sources) == 1:  # which spares copying its rows
            yield self.file.sources[0], self
            return
        for source, own in self.places_by_source():
            yield source, replace(self, rows=self.rows[own], places=self.places[own])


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
            if file.split == "validation":
                fates[fates == Fate.TRAIN] = Fate.VALIDATION
        self.evaluation_matches = [0] * len(job.evaluation_sets)

    def by_file(self) -> list[Array]:
        return np.split(self.fates, self._starts[1:-1])

    def blocks(self, *fates: Fate) -> Iterator[Block]:
        """The rows with one of these fates (TRAIN if none is given), a bounded block at a time."""
        wanted = np.isin(np.arange(len(Fate)), fates or [Fate.TRAIN])
        for file, start, own in zip(
            self.job.source.files, self._starts, self.by_file(), strict=False
        ):
            for first in range(0, len(own), _BLOCK_ROWS):
                rows = first + np.flatnonzero(wanted[own[first : first + _BLOCK_ROWS]])
                if len(rows):
                    yield Block(self.job, file, rows, start + rows)

    def counts(self) -> Counter[str]:
        # File by file, because counting widens each byte to eight.
        return sum(map(count_fates, self.by_file()), Counter(self.job.source.dropped))

    def evaluation_files(self) -> dict[str, dict[str, int]]:
        sets = zip(self.job.evaluation_sets, self.evaluation_matches, strict=True)
        return {each.name: {"queries": len(each.digests), "matches": rows} for each, rows in sets}

    def running(self) -> int:
        return self.counts()["train"]
