"""FlagEmbedding's rows, in a file for each source, as its trainer draws batches file by file."""

import os
import re

import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import Columns
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.schemas.base import Schema, Stream
from f2llm_pipeline.schemas.passages import each, is_scored, scores_of, titled
from f2llm_pipeline.schemas.training import TEMPERATURE, BuiltConfig, length_flags, shell_command

# Its trainer turns off in-batch negatives for a listed file or folder whose name ends in this.
NO_IN_BATCH = "no_in_batch_neg"
_LONGEST_STEM = 120


def _file_stems(names: pa.Array) -> pa.Array:
    """Stock loading reads a path as a glob inside a URL, so only plain characters are safe."""
    coded = names.dictionary_encode()
    stems = [
        re.sub(r"[^\w+-]|^_", lambda found: f"-{ord(found[0]):x}", name)[:_LONGEST_STEM]
        for name in coded.dictionary.to_pylist()
    ]
    return pa.array(stems).take(coded.indices)


def _folder(config: str, split: str, labelled: bool) -> str:
    return config + f".{split}" * (split != "train") + f"-{NO_IN_BATCH}" * labelled


class FlagEmbedding(Schema):
    def columns(self, rows: Columns, recipe: Recipe) -> Columns:
        sides = {"pos": rows["positives"], "neg": rows["negatives"]}
        columns = {"query": rows["query"]}
        columns |= {side: each(lists, titled) for side, lists in sides.items()}
        if is_scored(rows):
            columns |= {f"{side}_scores": each(lists, scores_of) for side, lists in sides.items()}
        return columns | {name: rows[name] for name in ("prompt", "type") if name in rows}

    def file_groups(self, rows: Columns, in_folder: bool) -> pa.Array | None:
        labelled = pc.not_equal(rows["task_type"], "retrieval")
        if in_folder:
            stems = _file_stems(rows["source"])
            if "type" in rows:  # the rows of a batch must agree on it
                typed = pc.binary_join_element_wise(stems, _file_stems(rows["type"]), ".")
                stems = pc.if_else(pc.equal(rows["type"], "normal"), stems, typed)
            return pc.binary_join_element_wise(
                stems, pc.if_else(labelled, f".{NO_IN_BATCH}", ""), ""
            )
        if labelled.true_count:
            raise F2LLMError(
                f"{rows['source'].filter(labelled)[0]} has clustering or classification rows, "
                "which FlagEmbedding needs in files of their own. Give --out a folder, or add "
                "--tasks retrieval."
            )
        return None

    def file_path(self, config: str, stream: Stream) -> str:
        labelled = stream.group.endswith(f".{NO_IN_BATCH}")
        return f"{_folder(config, stream.table, labelled)}/{stream.group}.jsonl"

    def read_by_trainer(self, config: str, table: str) -> list[str]:
        folders = (_folder(config, table, labelled) for labelled in (False, True))
        return [f"{folder}/*.{suffix}" for folder in folders for suffix in ("json", "jsonl")]

    def training_command(self, built: BuiltConfig) -> str:
        data = [built.location]
        if built.is_folder:
            folder = os.path.join(built.location, built.name)
            data = [folder] * ("retrieval" in built.summary.tasks)
            data += [f"{folder}-{NO_IN_BATCH}"] * bool(built.labelled_rows)
        distils = built.is_scored and built.recipe.score_scale != 1
        hint = (
            "# To distil, add --knowledge_distillation True. Cosines first need --score-scale 50."
        )
        return shell_command(
            "FlagEmbedding.finetune.embedder.encoder_only.base",
            ["--sentence_pooling_method", "mean", "--temperature", TEMPERATURE],
            length_flags(built),
            # Only in this mode does it heed the folder's name, or a row's type.
            ["--same_dataset_within_batch", True]
            * bool(built.labelled_rows or "type" in built.optional_labels),
            # With neither this nor a prompt, that mode puts "None" before each query.
            [] if "prompt" in built.optional_labels else ["--query_instruction_for_retrieval", ""],
            ["--knowledge_distillation", True] * distils,
            ["--train_data", *data],
            comments=[hint] * (built.is_scored and not distils),
        )


SCHEMA = FlagEmbedding()
