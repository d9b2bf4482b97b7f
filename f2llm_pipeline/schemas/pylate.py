"""PyLate's rows for distillation: a fixed number of documents, with their scores."""

from f2llm_pipeline.base.arrays import Columns
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.schemas.passages import each, fixed_width, scores_of, titled
from f2llm_pipeline.schemas.training import PASSAGE_TOKENS, BuiltConfig, python_command


class PyLate(Schema):
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        passages = fixed_width(rows, recipe)
        return {
            "query": rows["query"],
            "documents": each(passages, titled),
            "scores": each(passages, scores_of),
        }

    def training_command(self, built: BuiltConfig) -> str:
        lengths = f"query_length={built.recipe.max_length}, document_length={PASSAGE_TOKENS}"
        setup = [
            "from pylate import losses, models, utils",
            f"model = models.ColBERT(MODEL, {lengths}, do_query_expansion=False)",
            "loss, collator = losses.Distillation(model), utils.ColBERTCollator(model.tokenize)",
        ]
        return python_command(built, setup, "data_collator=collator")


SCHEMA = PyLate()
