"""Reshaping the passages of canonical rows, for any schema."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array, Columns, list_lengths, to_lists
from f2llm_pipeline.recipe.options import Recipe

_SIDES = ("positives", "negatives")


def is_scored(rows: Columns) -> bool:
    return "score" in rows["positives"].type.value_type.names


def titled(passages: pa.Array) -> pa.Array:
    return join_titles(passages.field("title"), passages.field("text"))


def join_titles(title: pa.Array, text: pa.Array) -> pa.Array:
    """One string a passage, joined as Tevatron joins a title and a text."""
    untitled = pc.equal(title, "")
    if untitled.false_count == 0:
        return text
    joined = pc.binary_join_element_wise(title, text, pa.scalar(" ", text.type))
    return pc.if_else(untitled, text, joined)


def scores_of(passages: pa.Array) -> pa.Array:
    return passages.field("score")


def each(lists: pa.Array, part: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Lists of passages as lists of one part of each."""
    return to_lists(part(lists.flatten()), list_lengths(lists))


def fixed_width(rows: Columns, recipe: Recipe) -> pa.Array:
    """For each row, the first positive and then `neg_k` negatives, cycled where they run short."""
    positives, negatives = rows["positives"].flatten(), rows["negatives"].flatten()
    positive_counts, counts = list_lengths(rows["positives"]), list_lengths(rows["negatives"])
    first_positive = np.cumsum(positive_counts) - positive_counts
    first_negative = len(positives) + np.cumsum(counts) - counts
    cycled = first_negative[:, None] + np.arange(int(recipe.neg_k)) % counts.clip(1)[:, None]
    indices = np.column_stack([first_positive, cycled])
    passages = pa.concat_arrays([positives, negatives]).take(indices.ravel())
    return to_lists(passages, np.full(len(indices), indices.shape[1]))


def passage_counts(rows: Columns | pa.Table) -> Array:
    return np.asarray(pc.add(*(pc.list_value_length(rows[side]) for side in _SIDES)), np.int64)


def labelled(rows: Columns) -> tuple[pa.Array, pa.Array, Array]:
    """Row after row, its positives and then its negatives; their labels; and the row of each."""
    passages = pa.concat_arrays([rows[side].flatten() for side in _SIDES])
    lengths = [list_lengths(rows[side]) for side in _SIDES]
    owners = np.concatenate([np.repeat(np.arange(len(own)), own) for own in lengths])
    order = np.argsort(owners, kind="stable")
    return (
        passages.take(order),
        pa.array((order < lengths[0].sum()).astype(np.int64)),
        owners[order],
    )
