"""What the values of id, split and score columns mean, in any layout."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array, to_mask
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.sources.names import EVALUATION_WORDS


def without_owl_gaps(scores: Array) -> Array:
    """In rows that name their language, as Owl's do, -1 stands for no score."""
    return np.where(scores == -1, np.nan, scores)


def require_ids(table: Table, rows: Array, ids: pa.Array, name: str) -> pa.Array:
    if ids.null_count:
        raise table.error(rows[to_mask(ids.is_null())][0], f"{name!r} is null. Give the row an id")
    return ids


def in_evaluation_split(splits: pa.Array | None, rows: int) -> Array:
    if splits is None:
        return np.zeros(rows, bool)
    return to_mask(
        pc.is_in(
            pc.ascii_lower(pc.ascii_trim_whitespace(splits)), pa.array(sorted(EVALUATION_WORDS))
        )
    )
