"""What becomes of each row, and counting that."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum, auto

import numpy as np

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


@dataclass
class RowCounts:
    """What one pass over one shard met."""

    fates: dict[str, int] = field(default_factory=dict)
    short_rows: int = 0
    tasks: dict[str, int] = field(default_factory=dict)
    sources: dict[str, int] = field(default_factory=dict)
