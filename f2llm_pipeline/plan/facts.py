"""Facts about rows: a small array a file, measured in one pass and cached. Never any text."""

import io
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.arrays import Array
from f2llm_pipeline.cache import Cache, digest
from f2llm_pipeline.candidates import ABSENT, Candidates
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.hashing import hash128, mix
from f2llm_pipeline.integrity import write_checked
from f2llm_pipeline.negatives import judge
from f2llm_pipeline.queries.evaluation import as_digests, query_digests
from f2llm_pipeline.queries.lengths import Tokenizer
from f2llm_pipeline.recipe import MAX_PASSAGES, TASKS, Recipe
from f2llm_pipeline.shards import Shard
from f2llm_pipeline.sources.fetching import fetch
from f2llm_pipeline.sources.source import RowFile
from f2llm_pipeline.summary import Fate


@dataclass(frozen=True)
class Fact(ABC):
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
        return cache.path("facts", type(self).__name__, self.depends_on, file.fingerprint)

    def load(self, file: RowFile, cache: Cache) -> Array:
        """Only after `gather`, which has verified the entry."""
        return np.asarray(np.load(self.path(file, cache), mmap_mode="r"))


@dataclass(frozen=True)
class Usability(Fact):
    """Each row's fate by itself: TRAIN, or why it is dropped."""

    rule: Recipe

    @classmethod
    def under(cls, recipe: Recipe) -> "Usability":
        deciding = ("tasks", "min_negatives", "nv_threshold")
        return cls(Recipe(**{name: getattr(recipe, name) for name in deciding}))

    @property
    def depends_on(self) -> object:
        return self.rule.as_dict()

    @property
    def negatives_needed(self) -> int:
        return self.rule.min_negatives

    def of(self, batch: Candidates) -> Array:
        return judge(batch, self.rule).fates

    def complete(self, shard: Shard, values: Array) -> None:
        first, width = shard.rows.start, self.negatives_needed
        while width < shard.file.layout.negative_columns:
            width = 4 * width
            doubtful = first + np.flatnonzero(values == Fate.TOO_FEW_NEGATIVES)
            for batch in shard.file.read(shard.groups, doubtful, width):
                values[batch.rows - first] = self.of(batch)


@dataclass(frozen=True)
class TokenCounts(Fact):
    tokenizer: Tokenizer
    cap: int

    @property
    def depends_on(self) -> object:
        return [self.tokenizer.fingerprint, self.cap]

    def of(self, batch: Candidates) -> Array:
        return self.tokenizer.count(batch.query, self.cap)


class QueryDigests(Fact):
    def of(self, batch: Candidates) -> Array:
        return query_digests(batch.query)


class PairDigests(Fact):
    """Equal for rows with the same query and the same positives, to the letter."""

    def of(self, batch: Candidates) -> Array:
        rows, columns = np.nonzero(batch.positives != ABSENT)
        words = mix(hash128(batch.query))
        np.add.at(words, rows, hash128(batch.passages.text.take(batch.positives[rows, columns])))
        return as_digests(words)


class TaskTypes(Fact):
    def of(self, batch: Candidates) -> Array:
        return np.asarray(pc.index_in(batch.labels["task_type"], pa.array(TASKS)), np.uint8)


@dataclass(frozen=True)
class PassingNegatives(Fact):
    """How many usable negatives each row has at each threshold."""

    thresholds: tuple[float, ...]

    @property
    def depends_on(self) -> object:
        return self.thresholds

    @property
    def negatives_needed(self) -> int:
        return MAX_PASSAGES

    def of(self, batch: Candidates) -> Array:
        rules = (Recipe(nv_threshold=threshold) for threshold in self.thresholds)
        counts = [judge(batch, rule).negatives.sum(axis=1) for rule in rules]
        return np.column_stack(counts).astype(np.uint16)


def _measure(shard: Shard, facts: Sequence[Fact]) -> list[Array]:
    width = max(fact.negatives_needed for fact in facts)
    batches = [
        [fact.of(batch) for fact in facts] for batch in shard.file.read(shard.groups, None, width)
    ]
    measured = [np.concatenate(values) for values in zip(*batches, strict=True)]
    for fact, values in zip(facts, measured, strict=True):
        fact.complete(shard, values)
    return measured


def gather(needs: Iterable[tuple[list[Shard], Fact]], cache: Cache, executor: Executor) -> None:
    """Make sure that the cache has each fact for each file, given as the file's shards."""
    wanted = {fact.path(shards[0].file, cache): (shards, fact) for shards, fact in needs if shards}
    if all(map(cache.holds, wanted)):
        return
    # Ranks that start together wait here for the first, then find the facts cached.
    with cache.lock(sorted(path.name for path in wanted)):
        shards_by_file: dict[str, list[Shard]] = {}
        facts_by_file = defaultdict(list)
        for path, (shards, fact) in wanted.items():
            if not cache.holds(path):
                file = digest(shards[0].file.fingerprint)
                shards_by_file.setdefault(file, shards)
                facts_by_file[file].append(fact)
        fetch([shards[0].file for shards in shards_by_file.values()], cache, executor, False)

        work = [(file, shard) for file, shards in shards_by_file.items() for shard in shards]
        tasks = [shard.task(partial(_measure, shard, facts_by_file[file])) for file, shard in work]
        finished: dict[str, dict[int, list[Array]]] = defaultdict(dict)
        for index, measured in executor.each("Planning", tasks):
            file, shard = work[index]
            finished[file][index] = measured
            if len(finished[file]) == len(shards_by_file[file]):
                in_order = [parts for _, parts in sorted(finished.pop(file).items())]
                for fact, *parts in zip(facts_by_file[file], *in_order, strict=True):
                    np.save(saved := io.BytesIO(), np.concatenate(parts))
                    write_checked(fact.path(shard.file, cache), saved.getvalue())
