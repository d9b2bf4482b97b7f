"""Which passages a row keeps, and whether the row is usable at all."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.arrays import Array, to_mask
from f2llm_pipeline.candidates import ABSENT, Candidates, Passages, has_text
from f2llm_pipeline.hashing import derive
from f2llm_pipeline.recipe import Recipe
from f2llm_pipeline.summary import Fate


@dataclass(frozen=True)
class Verdict:
    fates: Array
    # Masks over the candidates' matrices. Of equal negatives, only the first in the walk is set.
    positives: Array
    negatives: Array


def judge(batch: Candidates, recipe: Recipe, walk: Array | None = None) -> Verdict:
    """Find each row's usable passages and its fate. The order of the walk changes no fate."""
    width = batch.positives.shape[1]
    identities, with_repeats = _identify(
        batch.passages, np.hstack([batch.positives, batch.negatives])
    )
    written, negatives = identities[:, :width] != 0, identities[:, width:] != 0
    positives = written
    if batch.positive_scores is not None and batch.negative_scores is not None:
        positives = written & np.isfinite(batch.positive_scores)
        negatives &= np.isfinite(batch.negative_scores)
        if recipe.nv_threshold != "off":
            weakest = np.where(positives, batch.positive_scores, np.inf).min(axis=1, keepdims=True)
            share = np.where(weakest < 0, 2 - recipe.nv_threshold, recipe.nv_threshold)
            negatives &= batch.negative_scores < share * weakest

    rows = with_repeats[:, None]
    order = np.arange(negatives.shape[1]) if walk is None else walk[with_repeats]
    walked = identities[rows, width + order] * negatives[rows, order]
    seen = _repeats(np.hstack([identities[with_repeats, :width], walked]))
    negatives[rows, order] &= ~seen[:, width:]

    reasons = {
        Fate.EVALUATION_SPLIT: batch.in_evaluation_split,
        Fate.OTHER_TASK: ~to_mask(pc.is_in(batch.labels["task_type"], pa.array(recipe.tasks))),
        Fate.UNUSABLE_QUERY: ~has_text(batch.query),
        Fate.UNUSABLE_POSITIVE: ~written.any(axis=1),
        Fate.MISSING_SCORE: ~positives.any(axis=1),
        Fate.TOO_FEW_NEGATIVES: negatives.sum(axis=1) < recipe.min_negatives,
    }
    fates = np.full(len(batch.rows), Fate.TRAIN, np.uint8)
    for fate, applies in reversed(reasons.items()):
        if applies is not None:
            fates[applies] = fate
    return Verdict(fates, positives, negatives)


def choose(batch: Candidates, recipe: Recipe, keys: Array) -> Verdict:
    """Judge the rows, and keep the first `neg_k` usable negatives of each one's walk."""
    columns = np.arange(batch.negatives.shape[1])
    if recipe.negatives == "random":
        positions = columns + 1 if batch.positions is None else batch.positions
        walk = np.argsort(derive(keys[:, None], positions), axis=1)
    elif batch.negative_scores is not None:
        walk = np.argsort(-batch.negative_scores, axis=1, kind="stable")
    else:
        walk = np.broadcast_to(columns, batch.negatives.shape)
    verdict = judge(batch, recipe, walk)
    if recipe.neg_k != "all":
        walked = np.take_along_axis(verdict.negatives, walk, axis=1)
        walked &= walked.cumsum(axis=1) <= recipe.neg_k
        np.put_along_axis(verdict.negatives, walk, walked, axis=1)
    return verdict


def _identify(passages: Passages, indices: Array) -> tuple[Array, Array]:
    """Numbers that are equal within a row just for equal texts, and the rows that may repeat one.

    Texts are compared only where their marks collide, which is seldom.
    """
    identities = np.zeros(indices.shape, np.uint64)
    present = indices != ABSENT
    identities[present] = passages.marks[indices[present]]
    ordered = np.sort(identities, axis=1)
    collides = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != 0)
    rows = np.flatnonzero(collides.any(axis=1))
    if len(rows):
        lines, columns = np.nonzero(np.isin(identities[rows], ordered[:, 1:][collides]))
        cells = rows[lines], columns
        codes = passages.text.take(indices[cells]).dictionary_encode().indices.to_numpy()
        identities[cells] = 2 * codes + 2  # even, so never a mark
    return identities, rows


def _repeats(matrix: Array) -> Array:
    """Which cells equal an earlier cell of their row."""
    order = np.argsort(matrix, axis=1, kind="stable")
    ordered = np.take_along_axis(matrix, order, axis=1)
    repeats = np.zeros(matrix.shape, bool)
    np.put_along_axis(repeats, order[:, 1:], ordered[:, 1:] == ordered[:, :-1], axis=1)
    return repeats
