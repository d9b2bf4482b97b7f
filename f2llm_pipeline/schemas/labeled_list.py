"""A reranker's lists: each query's passages, labelled 1 if they are positives and otherwise 0."""

from f2llm_pipeline.base.arrays import Columns, to_lists
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.schemas.passages import labelled, passage_counts, titled
from f2llm_pipeline.schemas.training import BuiltConfig, reranker_command


class LabeledList(Schema):
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        (passages, labels, _), counts = labelled(rows), passage_counts(rows)
        return {
            "query": rows["query"],
            "passages": to_lists(titled(passages), counts),
            "labels": to_lists(labels, counts),
        }

    def training_command(self, built: BuiltConfig) -> str:
        return reranker_command(built, "LambdaLoss")


SCHEMA = LabeledList()
