"""What becomes of each row, and counting that."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from f2llm_pipeline.base.arrays import Array


class Fate(IntEnum):
    """A row is counted under the first reason that drops it."""

    TRAIN = 0
    VALIDATION = 1
    EVALUATION_SPLIT = 2
    OTHER_TASK = 3
    UNUSABLE_QUERY = 4
    UNUSABLE_POSITIVE = 5
    MISSING_SCORE = 6
    TOO_FEW_NEGATIVES = 7
    CONTAMINATED = 8
    DUPLICATE = 9
    OVER_SOURCE_CAP = 10
    SHARES_VALIDATION_QUERY = 11
    NOT_SAMPLED = 12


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
