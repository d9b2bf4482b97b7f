"""The canonical batch: the finished rows that every schema is a view of."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, to_lists
from f2llm_pipeline.base.hashing import derive, hash64, md5_hex
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.rows.negatives import Choice

LABELS = ("query_id", "prompt", "language", "source", "task_type")


def passage_type(scored: bool) -> pa.DataType:
    fields = [(name, pa.string()) for name in ("docid", "title", "text")]
    return pa.struct([*fields, ("score", pa.float64())] if scored else fields)


def canonical_schema(scored: bool, with_language: bool, with_prompt: bool) -> pa.Schema:
    optional = {"language": with_language, "prompt": with_prompt}
    labels = [name for name in LABELS if optional.get(name, True)]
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
    for name, indices, scores, chosen in (
        ("positives", batch.positives, batch.positive_scores, choice.positives[kept]),
        ("negatives", batch.negatives, batch.negative_scores, choice.negatives[kept]),
    ):
        fields = _passage_fields(batch.passages, indices[kept][chosen], recipe)
        if scores is not None:
            fields.append(pa.array(scores[kept][chosen] * recipe.score_scale))
        passages = pa.StructArray.from_arrays(fields, fields=list(passage_type(scores is not None)))
        columns[name] = to_lists(passages, chosen.sum(axis=1))
    schema = canonical_schema(
        batch.positive_scores is not None, "language" in columns, "prompt" in columns
    )
    return pa.table([columns[field.name].cast(field.type) for field in schema], schema=schema)


def _passage_fields(pool: Passages, indices: Array, recipe: Recipe) -> list[pa.Array]:
    text = pool.text.take(indices)
    blank = pa.repeat(pa.scalar("", TEXT), len(indices))
    title = blank if pool.title is None else pool.title.take(indices).fill_null("")
    if not recipe.traits.has_ids:
        docid = blank  # hashing is a fifth of the work, and these schemas have no ids
    elif pool.docid is None:
        docid = md5_hex(text)
    elif (docid := pool.docid.take(indices)).null_count:
        unnamed = docid.is_null()
        docid = pc.replace_with_mask(docid, unnamed, md5_hex(text.filter(unnamed)))
    return [field.cast(pa.string()) for field in (docid, title, text)]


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
            is_score = pa.types.is_floating(field.type)
            passages = derive(passages, field.to_numpy().view("u8") if is_score else hash64(field))
        sums = derive(sums, np.add.reduceat(passages, offsets[:-1]))
    return int(sums.sum(dtype=np.uint64))
