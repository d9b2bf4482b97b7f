"""Measuring the statistics that the cache lacks, in one pass over each file."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.cache import Cache, digest
from f2llm_pipeline.base.integrity import write_checked
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.plan.shards import Shard
from f2llm_pipeline.plan.statistics import RowStatistic
from f2llm_pipeline.sources.fetching import prepare_stores

# A statistic, and the shards of the one file that it is needed for.
type Need = tuple[list[Shard], RowStatistic]


@dataclass
class _FilePass:
    shards: list[Shard]
    statistics: list[RowStatistic] = field(default_factory=list)
    # By each finished shard's first row: an array for each statistic.
    measured: dict[int, list[Array]] = field(default_factory=dict)

    def save(self, cache: Cache) -> None:
        by_shard = [arrays for _, arrays in sorted(self.measured.items())]
        for number, statistic in enumerate(self.statistics):
            np.save(saved := io.BytesIO(), np.concatenate([arrays[number] for arrays in by_shard]))
            write_checked(statistic.path(self.shards[0].file, cache), saved.getvalue())
        self.measured.clear()


def _measure(shard: Shard, statistics: Sequence[RowStatistic]) -> list[Array]:
    width = max(statistic.negatives_needed for statistic in statistics)
    batches = [
        [statistic.of(batch) for statistic in statistics]
        for batch in shard.file.read(shard.groups, None, width)
    ]
    measured = [np.concatenate(values) for values in zip(*batches, strict=True)]
    for statistic, values in zip(statistics, measured, strict=True):
        statistic.complete(shard, values)
    return measured


def gather(needs: Iterable[Need], cache: Cache, executor: Executor) -> None:
    """Make sure that the cache has each statistic."""
    by_path = {each.path(shards[0].file, cache): (shards, each) for shards, each in needs if shards}
    if all(map(cache.holds, by_path)):
        return
    # Ranks that start together wait here for the first, then find the statistics cached.
    with cache.lock(sorted(path.name for path in by_path)):
        passes: dict[str, _FilePass] = {}
        for path, (shards, statistic) in by_path.items():
            if not cache.holds(path):
                file = digest(shards[0].file.fingerprint)
                passes.setdefault(file, _FilePass(shards)).statistics.append(statistic)
        _run(list(passes.values()), cache, executor)


def _run(passes: list[_FilePass], cache: Cache, executor: Executor) -> None:
    prepare_stores([each.shards[0].file.layout for each in passes], executor)
    work = [(each, shard) for each in passes for shard in each.shards]
    tasks = [shard.task(partial(_measure, shard, each.statistics)) for each, shard in work]
    for index, measured in executor.each("Planning", tasks):
        file_pass, shard = work[index]
        file_pass.measured[shard.rows.start] = measured
        if len(file_pass.measured) == len(file_pass.shards):
            file_pass.save(cache)
