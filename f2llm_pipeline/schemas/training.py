"""Pieces of the command that trains on a built config, where trainers' defaults would not do."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.summary import Summary

# Cosines lie so close together that a softmax at temperature 1 is nearly flat.
TEMPERATURE = 0.02
# Tevatron, FlagEmbedding and PyLate cut queries at 32 tokens, and passages at 128 or 180.
PASSAGE_TOKENS = 512
ROWS_A_STEP = 8


@dataclass(frozen=True)
class BuiltConfig:
    name: str
    out: Path
    is_folder: bool
    recipe: Recipe
    is_scored: bool
    optional_labels: tuple[str, ...]
    summary: Summary

    @property
    def location(self) -> str:
        """Never a bare word, which `datasets` could take for one of its own loaders."""
        return os.path.join(os.curdir, self.out)

    @property
    def splits(self) -> list[str]:
        """Those to train on."""
        return list(self.summary.task_types) if self.recipe.by_source else ["train"]

    @property
    def labelled_rows(self) -> int:
        """Rows whose positive is a label or a cluster, which other rows of a batch may share."""
        return self.summary.rows_kept - self.summary.tasks.get("retrieval", 0)

    @property
    def group_size(self) -> int:
        return 1 + (int(Recipe.neg_k) if self.recipe.neg_k == "all" else self.recipe.neg_k)


def shell_command(module: str, *lines: list[object], comments: list[str]) -> str:
    start = f'python -m {module} --model_name_or_path "$MODEL" --output_dir model'
    words = (shlex.join(map(str, line)) for line in lines if line)
    return "\n".join([*comments, " \\\n  ".join([start, *words])])


def length_flags(built: BuiltConfig) -> list[object]:
    lengths = ["--query_max_len", built.recipe.max_length, "--passage_max_len", PASSAGE_TOKENS]
    return [*lengths, "--train_group_size", built.group_size]


def one_row_a_step(built: BuiltConfig, remedy: str = "--tasks retrieval") -> list[str]:
    return [
        f"# {built.labelled_rows:,} classification or clustering rows must not meet in-batch",
        "# negatives, so each step takes one row, on one GPU.",
        f"# For whole batches, build with {remedy}.",
    ]


def python_command(
    built: BuiltConfig,
    setup: list[str],
    *arguments: str,
    trainer: str = "SentenceTransformerTrainer",
) -> str:
    where = f"{built.location!r}, {built.name!r}"
    if not built.is_folder:
        where = f"'json', data_files={built.location!r}"
    loading = [f"rows = datasets.load_dataset({where}, split='train')"]
    if built.recipe.by_source:
        loading = [f"rows = datasets.load_dataset({where})", "rows.pop('validation', None)"]
    given = ", ".join(["model", "train_dataset=rows", "loss=loss", *arguments])
    return "\n".join(
        [
            "import datasets, sentence_transformers as st",
            *loading,
            *setup,
            f"trainer = st.{trainer}({given})",
            "trainer.train()",
        ]
    )


def reranker_command(built: BuiltConfig, loss: str) -> str:
    setup = [
        "from sentence_transformers.cross_encoder import losses",
        "model = st.CrossEncoder(MODEL, num_labels=1)",
        f"loss = losses.{loss}(model)",
    ]
    return python_command(built, setup, trainer="CrossEncoderTrainer")
