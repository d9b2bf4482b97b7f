"""Turning columns into the matrices and checks that several layouts need."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array, list_lengths, to_mask, to_matrix
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.rows.candidates import ABSENT
from f2llm_pipeline.sources.names import EVALUATION_SPLITS


def index_matrix(lengths: Array, first: int = 0) -> Array:
    """Indices into a pool that holds the rows' passages end to end, from `first`."""
    return to_matrix(np.arange(first, first + lengths.sum()), lengths, ABSENT)


def as_floats(scores: pa.Array) -> Array:
    return np.asarray(scores.fill_null(np.nan))


def without_owl_gaps(scores: Array) -> Array:
    """In rows that name their language, as Owl's do, -1 stands for no score."""
    return np.where(scores == -1, np.nan, scores)


def score_matrix(table: Table, rows: Array, scores: pa.Array, lengths: Array, name: str) -> Array:
    """The scores of lists of the given lengths. A row whose list is null has them all missing."""
    counts = list_lengths(scores)
    if (unequal := np.flatnonzero((counts != lengths) & to_mask(scores.is_valid()))).size:
        at = unequal[0]
        problem = (
            f"{name!r} has {counts[at]} scores for {lengths[at]} passages. Give each one score"
        )
        raise table.error(rows[at], problem)
    matrix = np.full((len(rows), lengths.max(initial=1)), np.nan)
    matrix[np.arange(matrix.shape[1]) < counts[:, None]] = as_floats(scores.flatten())
    return matrix


def require_ids(table: Table, rows: Array, ids: pa.Array, name: str) -> pa.Array:
    if ids.null_count:
        raise table.error(rows[to_mask(ids.is_null())][0], f"{name!r} is null. Give the row an id")
    return ids


def in_evaluation_split(splits: pa.Array | None, rows: int) -> Array:
    if splits is None:
        return np.zeros(rows, bool)
    return to_mask(pc.is_in(pc.ascii_lower(splits), pa.array(EVALUATION_SPLITS)))
