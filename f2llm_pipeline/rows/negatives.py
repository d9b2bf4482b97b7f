"""Which passages a row keeps, and whether the row is usable at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array, to_mask
from f2llm_pipeline.base.hashing import derive
from f2llm_pipeline.recipe.options import NegativeOptions
from f2llm_pipeline.rows.candidates import ABSENT, Candidates, Passages, has_text
from f2llm_pipeline.rows.counts import Fate

_NO_CODE = -1


@dataclass(frozen=True)
class Choice:
    fates: Array
    # Masks over the candidates' matrices. Of equal negatives, only the first in the walk is set.
    positives: Array
    negatives: Array


def threshold_of(positive_scores: Array, share: float) -> Array:
    """What a negative must score below. It lies under the positive's score, whatever its sign."""
    return np.asarray(np.where(positive_scores < 0, 2 - share, share) * positive_scores)


def judge(
    batch: Candidates, options: NegativeOptions, tasks: Sequence[str], walk: Array | None = None
) -> Choice:
    """Find each row's usable passages and its fate. The order of the walk changes no fate."""
    width = batch.positives.shape[1]
    indices = np.hstack([batch.positives, batch.negatives])
    sketches = np.zeros(indices.shape, np.uint64)
    sketches[indices != ABSENT] = batch.passages.sketches[indices[indices != ABSENT]]
    usable, has_query = sketches != 0, has_text(batch.query)
    if batch.verbatim:
        usable = (
            np.append(to_mask(batch.passages.text.is_valid()), False)[indices]
            if batch.passages.text.null_count
            else indices != ABSENT
        )
        has_query = to_mask(batch.query.is_valid())
        sketches[:] = 0  # so that none counts as a repeat
    written, negatives = usable[:, :width], usable[:, width:]
    positives = written
    if batch.positive_scores is not None and batch.negative_scores is not None:
        positives = written & np.isfinite(batch.positive_scores)
        negatives &= np.isfinite(batch.negative_scores)
        if options.nv_threshold != "off":
            weakest = np.where(positives, batch.positive_scores, np.inf).min(axis=1, keepdims=True)
            negatives &= batch.negative_scores < threshold_of(weakest, options.nv_threshold)

    rows, codes = _codes_of_lookalikes(batch.passages, indices, sketches)
    order = np.arange(negatives.shape[1]) if walk is None else walk[rows]
    lines = np.arange(len(rows))[:, None]
    walked = np.where(negatives[rows[:, None], order], codes[lines, width + order], _NO_CODE)
    repeated = _repeats(np.hstack([codes[:, :width], walked]))[:, width:]
    negatives[rows[:, None], order] &= ~(repeated & (walked != _NO_CODE))

    reasons = {
        **batch.dropped,
        Fate.OTHER_TASK: ~to_mask(pc.is_in(batch.labels["task_type"], pa.array(tasks))),
        Fate.UNUSABLE_QUERY: ~has_query,
        Fate.UNUSABLE_POSITIVE: ~written.any(axis=1),
        Fate.MISSING_SCORE: ~positives.any(axis=1),
        Fate.TOO_FEW_NEGATIVES: negatives.sum(axis=1) < options.min_negatives,
    }
    fates = np.full(len(batch.rows), Fate.TRAIN, np.uint8)
    for fate, applies in reversed(reasons.items()):
        fates[applies] = fate
    return Choice(fates, positives, negatives)


def choose(
    batch: Candidates, options: NegativeOptions, tasks: Sequence[str], keys: Array
) -> Choice:
    """Judge the rows, and keep the first `neg_k` usable negatives of each one's walk."""
    columns = np.arange(batch.negatives.shape[1])
    if options.negatives == "random":
        positions = columns + 1 if batch.positions is None else batch.positions
        walk = np.argsort(derive(keys[:, None], positions), axis=1)
    elif batch.negative_scores is not None:
        walk = np.argsort(-batch.negative_scores, axis=1, kind="stable")
    else:
        walk = np.broadcast_to(columns, batch.negatives.shape)
    choice = judge(batch, options, tasks, walk)
    if options.neg_k != "all":
        walked = np.take_along_axis(choice.negatives, walk, axis=1)
        walked &= walked.cumsum(axis=1) <= options.neg_k
        np.put_along_axis(choice.negatives, walk, walked, axis=1)
    return choice


def _codes_of_lookalikes(
    passages: Passages, indices: Array, sketches: Array
) -> tuple[Array, Array]:
    """The few rows in which two sketches agree, with a code for each text that shares its sketch.

    Codes are equal just for equal texts. No other text has to be compared.
    """
    ordered = np.sort(sketches, axis=1)
    shared = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != 0)
    rows = np.flatnonzero(shared.any(axis=1))
    codes = np.full((len(rows), indices.shape[1]), _NO_CODE)
    if len(rows):
        alike = np.isin(sketches[rows], ordered[:, 1:][shared])
        codes[alike] = passages.text.take(indices[rows][alike]).dictionary_encode().indices
    return rows, codes


def _repeats(matrix: Array) -> Array:
    """Which cells equal an earlier cell of their row."""
    order = np.argsort(matrix, axis=1, kind="stable")
    ordered = np.take_along_axis(matrix, order, axis=1)
    repeats = np.zeros(matrix.shape, bool)
    np.put_along_axis(repeats, order[:, 1:], ordered[:, 1:] == ordered[:, :-1], axis=1)
    return repeats
