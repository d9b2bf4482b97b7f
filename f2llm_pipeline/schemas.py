"""The canonical batch as each trainer wants it. Trainers misread extra columns, so none has one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.arrays import list_lengths, to_lists
from f2llm_pipeline.hashing import md5_hex
from f2llm_pipeline.recipe import Recipe

Columns = dict[str, pa.Array]


def view(canonical: pa.Table, recipe: Recipe) -> pa.Table:
    return pa.table(_VIEWS[recipe.schema](_columns(canonical), recipe))


def corpus(canonical: pa.Table) -> pa.Table:
    """Every passage of the batch, for the ids of `tevatron-ids` to point at."""
    rows = _columns(canonical)
    passages = pa.concat_arrays([rows["positives"].flatten(), rows["negatives"].flatten()])
    return pa.table({"docid": _corpus_ids(passages), "text": _titled(passages)})


def _columns(table: pa.Table) -> Columns:
    # A lone chunk is taken as it is, because combining would copy it.
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _is_scored(rows: Columns) -> bool:
    return "score" in rows["positives"].type.value_type.names


def _titled(passages: pa.Array) -> pa.Array:
    """One string a passage, joined as Tevatron joins a title and a text."""
    title, text = passages.field("title"), passages.field("text")
    untitled = pc.equal(title, "")
    if untitled.false_count == 0:
        return text
    return pc.if_else(untitled, text, pc.binary_join_element_wise(title, text, " "))


def _corpus_ids(passages: pa.Array) -> pa.Array:
    """A corpus joins title and text, so an id that is the text's MD5 must cover the title too."""
    docid, title, text = (passages.field(name) for name in ("docid", "title", "text"))
    suspects = pc.and_(pc.not_equal(title, ""), pc.equal(pc.binary_length(docid), 32))
    if not suspects.true_count:
        return docid
    is_md5 = pc.equal(docid.filter(suspects), md5_hex(text.filter(suspects)))
    stale = pc.replace_with_mask(suspects, suspects, is_md5)
    return pc.replace_with_mask(
        docid, stale, md5_hex(_titled(passages.filter(stale))).cast(docid.type)
    )


def _each(lists: pa.Array, part: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return to_lists(part(lists.flatten()), list_lengths(lists))


def _field(name: str) -> Callable[[pa.Array], Any]:
    return lambda passages: passages.field(name)


def _metadata(rows: Columns, recipe: Recipe) -> Columns:
    return {name: rows[name] for name in ("source", "task_type") if recipe.metadata}


def _tevatron(rows: Columns, recipe: Recipe) -> Columns:
    return {
        "query_id": rows["query_id"],
        "query": rows["query"],
        "positive_passages": rows["positives"],
        "negative_passages": rows["negatives"],
        **({"language": rows["language"]} if "language" in rows else {}),
        **_metadata(rows, recipe),
    }


def _tevatron_ids(rows: Columns, recipe: Recipe) -> Columns:
    return {
        "query_id": rows["query_id"],
        "query_text": rows["query"],
        "positive_document_ids": _each(rows["positives"], _corpus_ids),
        "negative_document_ids": _each(rows["negatives"], _corpus_ids),
        **_metadata(rows, recipe),
    }


def _flagembedding(rows: Columns, recipe: Recipe) -> Columns:
    sides = {"pos": rows["positives"], "neg": rows["negatives"]}
    columns = {"query": rows["query"]}
    columns |= {side: _each(lists, _titled) for side, lists in sides.items()}
    if _is_scored(rows):
        columns |= {f"{side}_scores": _each(sides[side], _field("score")) for side in sides}
    return columns | ({"prompt": rows["prompt"]} if "prompt" in rows else {})


def _fixed_width(rows: Columns, recipe: Recipe) -> tuple[pa.Array, int]:
    """Row by row, the first positive and then `neg_k` negatives, cycled where they run short."""
    positives, negatives = rows["positives"].flatten(), rows["negatives"].flatten()
    positive_counts, counts = list_lengths(rows["positives"]), list_lengths(rows["negatives"])
    first_positive = np.cumsum(positive_counts) - positive_counts
    first_negative = len(positives) + np.cumsum(counts) - counts
    cycled = first_negative[:, None] + np.arange(int(recipe.neg_k)) % counts[:, None]
    indices = np.column_stack([first_positive, cycled])
    return pa.concat_arrays([positives, negatives]).take(indices.ravel()), indices.shape[1]


def _sentence_transformers(rows: Columns, recipe: Recipe) -> Columns:
    passages, width = _fixed_width(rows, recipe)
    texts = _titled(passages)
    columns = {"query": rows["query"]}
    for place in range(width):
        name = f"negative_{place}" if place else "positive"
        columns[name] = texts.take(np.arange(place, len(texts), width))
    if _is_scored(rows):
        columns["scores"] = to_lists(passages.field("score"), np.full(len(rows["query"]), width))
    return columns


def _pylate(rows: Columns, recipe: Recipe) -> Columns:
    passages, width = _fixed_width(rows, recipe)
    widths = np.full(len(rows["query"]), width)
    return {
        "query": rows["query"],
        "documents": to_lists(_titled(passages), widths),
        "scores": to_lists(passages.field("score"), widths),
    }


_VIEWS = {
    "tevatron": _tevatron,
    "tevatron-ids": _tevatron_ids,
    "sentence-transformers": _sentence_transformers,
    "flagembedding": _flagembedding,
    "pylate": _pylate,
}
