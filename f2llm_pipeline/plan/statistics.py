"""Statistics of rows: for each file a small cached array, with an entry a row and never text."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.hashing import hash128, mix
from f2llm_pipeline.plan.lengths import Tokenizer
from f2llm_pipeline.plan.shards import Shard
from f2llm_pipeline.recipe.options import MAX_PASSAGES, TASKS, NegativeOptions, Recipe
from f2llm_pipeline.rows.candidates import ABSENT, Candidates
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.rows.negatives import judge
from f2llm_pipeline.rows.queries import as_digests, query_digests
from f2llm_pipeline.sources.row_file import RowFile


@dataclass(frozen=True)
class RowStatistic(ABC):
    @abstractmethod
    def of(self, batch: Candidates) -> Array: ...

    @property
    def depends_on(self) -> object:
        return None

    @property
    def negatives_needed(self) -> int:
        return 1

    def complete(self, shard: Shard, values: Array) -> None:
        """Settle the rows that `negatives_needed` negatives could not."""
        return

    def path(self, file: RowFile, cache: Cache) -> Path:
        return cache.path("statistics", type(self).__name__, self.depends_on, file.fingerprint)

    def load(self, file: RowFile, cache: Cache) -> Array:
        """Only after `gather`, which has verified the entry."""
        return np.asarray(np.load(self.path(file, cache), mmap_mode="r"))


@dataclass(frozen=True)
class Usability(RowStatistic):
    """Each row's fate by itself: TRAIN, or why it is dropped."""

    options: NegativeOptions
    tasks: tuple[str, ...]

    @classmethod
    def under(cls, recipe: Recipe) -> Usability:
        deciding = NegativeOptions(
            min_negatives=recipe.min_negatives, nv_threshold=recipe.nv_threshold
        )
        return cls(deciding, recipe.tasks)

    @property
    def depends_on(self) -> object:
        return asdict(self)

    @property
    def negatives_needed(self) -> int:
        return self.options.min_negatives

    def of(self, batch: Candidates) -> Array:
        return judge(batch, self.options, self.tasks).fates

    def complete(self, shard: Shard, values: Array) -> None:
        first, width = shard.rows.start, self.negatives_needed
        while 0 < width < shard.file.layout.negative_columns:
            width = 4 * width
            doubtful = first + np.flatnonzero(values == Fate.TOO_FEW_NEGATIVES)
            for batch in shard.file.read(shard.groups, doubtful, width):
                values[batch.rows - first] = self.of(batch)


@dataclass(frozen=True)
class TokenCounts(RowStatistic):
    tokenizer: Tokenizer
    cap: int

    @property
    def depends_on(self) -> object:
        return [self.tokenizer.fingerprint, self.cap]

    def of(self, batch: Candidates) -> Array:
        return self.tokenizer.count(batch.query, self.cap)


@dataclass(frozen=True)
class QueryDigests(RowStatistic):
    punctuation_counts: bool

    @property
    def depends_on(self) -> object:
        return self.punctuation_counts

    def of(self, batch: Candidates) -> Array:
        return query_digests(batch.query, self.punctuation_counts)


@dataclass(frozen=True)
class SourceNumbers(RowStatistic):
    """Each row's place in its file's `sources`."""

    sources: tuple[str, ...]

    def of(self, batch: Candidates) -> Array:
        return np.asarray(pc.index_in(batch.labels["source"], pa.array(self.sources)), np.uint16)


class PairDigests(RowStatistic):
    """Equal for rows with the same query and the same positives, to the letter."""

    def of(self, batch: Candidates) -> Array:
        rows, columns = np.nonzero(batch.positives != ABSENT)
        words = mix(hash128(batch.query))
        np.add.at(words, rows, hash128(batch.passages.text.take(batch.positives[rows, columns])))
        return as_digests(words)


class TaskTypes(RowStatistic):
    def of(self, batch: Candidates) -> Array:
        return np.asarray(pc.index_in(batch.labels["task_type"], pa.array(TASKS)), np.uint8)


@dataclass(frozen=True)
class PassingNegatives(RowStatistic):
    """How many usable negatives each row has at each threshold."""

    thresholds: tuple[float, ...]

    @property
    def depends_on(self) -> object:
        return self.thresholds

    @property
    def negatives_needed(self) -> int:
        return MAX_PASSAGES

    def of(self, batch: Candidates) -> Array:
        rules = (NegativeOptions(nv_threshold=threshold) for threshold in self.thresholds)
        counts = [judge(batch, rule, TASKS).negatives.sum(axis=1) for rule in rules]
        return np.column_stack(counts).astype(np.uint16)
