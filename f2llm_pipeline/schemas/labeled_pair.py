"""A reranker's pairs: a line for each passage, labelled 1 if it is a positive and otherwise 0."""

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.schemas.passages import labelled, passage_counts, titled
from f2llm_pipeline.schemas.training import BuiltConfig, reranker_command


class LabeledPair(Schema):
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        passages, labels, owners = labelled(rows)
        return {"query": rows["query"].take(owners), "passage": titled(passages), "label": labels}

    def lines_per_row(self, canonical: pa.Table) -> Array:
        return passage_counts(canonical)

    def training_command(self, built: BuiltConfig) -> str:
        return reranker_command(built, "BinaryCrossEntropyLoss")


SCHEMA = LabeledPair()
