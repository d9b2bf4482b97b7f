"""Tevatron's rows of ids, with a corpus that holds each passage once."""

import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Columns
from f2llm_pipeline.base.hashing import md5_hex
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema, SideTable
from f2llm_pipeline.schemas.passages import each, titled
from f2llm_pipeline.schemas.tevatron import metadata, tevatron_command
from f2llm_pipeline.schemas.training import BuiltConfig


def corpus_ids(passages: pa.Array) -> pa.Array:
    """A corpus joins title and text, so an id that is the text's MD5 must cover the title too."""
    docid, title, text = (passages.field(name) for name in ("docid", "title", "text"))
    suspects = pc.and_(pc.not_equal(title, ""), pc.equal(pc.binary_length(docid), 32))
    if not suspects.true_count:
        return docid
    is_md5 = pc.equal(docid.filter(suspects), md5_hex(text.filter(suspects)))
    stale = pc.replace_with_mask(suspects, suspects, is_md5)
    renewed = md5_hex(titled(passages.filter(stale)))
    return pc.replace_with_mask(docid, stale, renewed.cast(docid.type))


def _corpus(rows: Columns) -> Columns:
    passages = pa.concat_arrays([rows["positives"].flatten(), rows["negatives"].flatten()])
    return {"docid": corpus_ids(passages), "text": titled(passages)}


class TevatronIds(Schema):
    side_tables = (SideTable("corpus", "docid", _corpus),)

    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        return {
            "query_id": rows["query_id"],
            "query_text": rows["query"],
            "positive_document_ids": each(rows["positives"], corpus_ids),
            "negative_document_ids": each(rows["negatives"], corpus_ids),
            **metadata(rows, recipe),
        }

    def training_command(self, built: BuiltConfig) -> str:
        corpus = ("--corpus_name", built.location, "--corpus_config", f"{built.name}_corpus")
        return tevatron_command(built, False, *corpus)


SCHEMA = TevatronIds()
