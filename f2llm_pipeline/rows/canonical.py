"""The canonical batch: the finished rows that every schema is a view of."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Array, repeated, to_lists
from f2llm_pipeline.base.hashing import derive, hash64
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.rows.negatives import Choice

LABELS = ("query_id", "source", "task_type")


def passage_type(scored: bool) -> pa.DataType:
    fields = [(name, pa.string()) for name in ("docid", "title", "text")]
    return pa.struct([*fields, ("score", pa.float64())] if scored else fields)


def canonical_schema(scored: bool, labels: Iterable[str]) -> pa.Schema:
    return pa.schema(
        [("row", pa.int64())]
        + [(name, pa.string()) for name in (*labels, "query")]
        + [(name, pa.list_(passage_type(scored))) for name in ("positives", "negatives")]
    )


def assemble(batch: Candidates, choice: Choice, kept: Array, recipe: Recipe) -> pa.Table:
    """The rows of `batch` at the indices `kept`, with their chosen passages."""
    columns = {
        "row": pa.array(batch.rows[kept]),
        "query": batch.query.take(kept),
        **{name: values.take(kept) for name, values in batch.labels.items()},
    }
    scored = batch.positive_scores is not None and recipe.scores == "keep"
    for name, indices, scores, chosen in (
        ("positives", batch.positives, batch.positive_scores, choice.positives[kept]),
        ("negatives", batch.negatives, batch.negative_scores, choice.negatives[kept]),
    ):
        passages, counts = batch.passages.take(indices[kept][chosen]), chosen.sum(axis=1)
        if batch.docid_prefixes is not None:
            passages = passages.with_ids_under(batch.docid_prefixes.take(np.repeat(kept, counts)))
        fields = _passage_fields(passages, recipe)
        if scored and scores is not None:
            fields.append(pa.array(scores[kept][chosen] * recipe.score_scale))
        structs = pa.StructArray.from_arrays(fields, fields=list(passage_type(scored)))
        columns[name] = to_lists(structs, counts)
    schema = canonical_schema(scored, batch.labels)
    return pa.table([columns[field.name].cast(field.type) for field in schema], schema=schema)


def _passage_fields(passages: Passages, recipe: Recipe) -> list[pa.Array]:
    blank = repeated("", len(passages.text))
    title = blank if passages.title is None else passages.title.fill_null("")
    # Hashing is a fifth of the work, so it is left out where the schema has no ids.
    docid = passages.named_ids() if recipe.traits.has_ids else blank
    return [field.cast(pa.string()) for field in (docid, title, passages.text)]


def checksum(table: pa.Table) -> int:
    """A sum over rows, so batches, shards and their order do not change it. Manifests keep it."""
    batch = table.combine_chunks().to_batches()[0]
    sums = np.zeros(len(batch), np.uint64)
    for name in ("query_id", "query"):
        sums = derive(sums, hash64(batch[name]))
    for name in ("positives", "negatives"):
        offsets = batch[name].offsets.to_numpy()
        places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        passages = places.astype(np.uint64)
        for field in batch[name].flatten().flatten():
            passages = derive(passages, _hashes(field))
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(passages)])
        sums = derive(sums, np.diff(running[offsets]))
    return int(sums.sum(dtype=np.uint64))


def _hashes(field: pa.Array) -> Array:
    """One for each value, or one for all where all are blank, as most titles are."""
    if pa.types.is_floating(field.type):
        return np.asarray(field.to_numpy().view("u8"))
    return hash64(field if pc.max(pc.binary_length(field)).as_py() else field[:1])
