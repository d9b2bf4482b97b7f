"""What becomes of each row, and counting that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array


class Fate(IntEnum):
    """A row is counted under the first reason that drops it."""

    TRAIN = 0
    VALIDATION = auto()
    EVALUATION_SPLIT = auto()
    EXCLUDED_SOURCE = auto()
    MERGED = auto()
    OTHER_TASK = auto()
    UNUSABLE_QUERY = auto()
    UNUSABLE_POSITIVE = auto()
    MISSING_SCORE = auto()
    TOO_FEW_NEGATIVES = auto()
    CONTAMINATED = auto()
    DUPLICATE = auto()
    OVER_SOURCE_CAP = auto()
    SHARES_VALIDATION_QUERY = auto()
    NOT_SAMPLED = auto()


def count_fates(fates: Array) -> Counter[str]:
    counts = np.bincount(fates, minlength=len(Fate))
    return +Counter({fate.name.lower(): int(counts[fate]) for fate in Fate})


def drops_of(fates: Counter[str]) -> dict[str, int]:
    reasons = (fate.name.lower() for fate in Fate if fate > Fate.VALIDATION)
    return {reason: fates[reason] for reason in reasons if fates[reason]}


def in_words(drops: Mapping[str, int]) -> str:
    return ", ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in drops.items())


@dataclass
class RowCounts:
    """What one pass over one shard met."""

    fates: dict[str, int] = field(default_factory=dict)
    short_rows: int = 0
    kept: dict[str, dict[str, int]] = field(default_factory=dict)  # by source, then by task type

    def add_kept(self, sources: pa.Array, tasks: pa.Array) -> None:
        for task in tasks.unique().to_pylist():
            for found in sources.filter(pc.equal(tasks, task)).value_counts().to_pylist():
                own = self.kept.setdefault(found["values"], {})
                own[task] = own.get(task, 0) + found["counts"]


def totals(counts: Iterable[RowCounts]) -> tuple[dict[str, int], dict[str, int], dict[str, str]]:
    """The rows of each source and of each task type, and each source's task type.

    A source of several types is not retrieval, since some of its rows must not share negatives.
    """
    kept: dict[str, Counter[str]] = defaultdict(Counter)
    for source, tasks in (each for count in counts for each in count.kept.items()):
        kept[source].update(tasks)
    return (
        {source: tasks.total() for source, tasks in kept.items()},
        dict(sorted(sum(kept.values(), Counter[str]()).items())),
        {
            source: min(tasks, key=lambda task: (task == "retrieval", task))
            for source, tasks in kept.items()
        },
    )
