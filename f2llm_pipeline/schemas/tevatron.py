"""Tevatron's rows, with each passage's id, title and text."""

from f2llm_pipeline.base.arrays import Columns
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.schemas.training import (
    ROWS_A_STEP,
    TEMPERATURE,
    BuiltConfig,
    length_flags,
    one_row_a_step,
    shell_command,
)


def metadata(rows: Columns, recipe: Recipe) -> Columns:
    return {name: rows[name] for name in ("source", "task_type") if recipe.metadata}


def tevatron_command(built: BuiltConfig, distils: bool, *corpus: str) -> str:
    data: list[object] = ["--dataset_name", built.location, "--dataset_config", built.name]
    if not built.is_folder:
        data = ["--dataset_name", "json", "--dataset_path", built.location]
    if built.recipe.by_source:
        data += ["--dataset_split", "+".join(built.splits)]
    # Distillation compares each query with its own passages only.
    alone = bool(built.labelled_rows) and not distils
    return shell_command(
        "tevatron.retriever.driver.train" + "_distil" * distils,
        ["--do_train", "--attn_implementation", "sdpa", "--pooling", "mean", "--normalize"],
        ["--distil_temperature" if distils else "--temperature", TEMPERATURE, *length_flags(built)],
        ["--per_device_train_batch_size", 1, "--gradient_accumulation_steps", ROWS_A_STEP] * alone,
        [*data, *corpus],
        comments=one_row_a_step(built) * alone,
    )


class Tevatron(Schema):
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        return {
            "query_id": rows["query_id"],
            "query": rows["query"],
            "positive_passages": rows["positives"],
            "negative_passages": rows["negatives"],
            **({"language": rows["language"]} if "language" in rows else {}),
            **metadata(rows, recipe),
        }

    def training_command(self, built: BuiltConfig) -> str:
        return tevatron_command(built, distils=built.is_scored)


SCHEMA = Tevatron()
