"""What becomes of each row, and the counts that a build reports."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from f2llm_pipeline.arrays import Array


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
class Tally:
    """What one pass over one shard met."""

    fates: dict[str, int] = field(default_factory=dict)
    short_rows: int = 0
    tasks: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """The counts of one config. `rows_read` is the sum of the two splits and the drops."""

    rows_read: int
    rows_kept: int
    validation_rows: int
    dropped: dict[str, int]
    # Emitted with fewer than neg_k negatives; fixed-width schemas fill these by cycling.
    short_rows: int
    bins: dict[str, int]
    sources: dict[str, int]
    # Training rows by task type. Only retrieval rows may meet in-batch negatives.
    tasks: dict[str, int]
