"""The command that trains on a built config. The trainers' own defaults would spoil the run."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from f2llm_pipeline.recipe import Recipe
from f2llm_pipeline.sources.names import NO_IN_BATCH_FOLDER
from f2llm_pipeline.summary import Summary

# Cosines lie so close together that a softmax at temperature 1 is nearly flat.
_TEMPERATURE = 0.02
# Tevatron, FlagEmbedding and PyLate cut queries at 32 tokens, and passages at 128 or 180.
_PASSAGE_TOKENS = 512
_BATCH_ROWS = 8


@dataclass(frozen=True)
class BuiltConfig:
    name: str
    out: Path
    is_folder: bool
    recipe: Recipe
    is_scored: bool
    has_prompts: bool
    summary: Summary

    @property
    def location(self) -> str:
        """Never a bare word, which `datasets` could take for one of its own loaders."""
        return os.path.join(os.curdir, self.out)

    @property
    def labelled_rows(self) -> int:
        """Rows whose positive is a label or a cluster, which other rows of a batch may share."""
        return self.summary.rows_kept - self.summary.tasks.get("retrieval", 0)

    @property
    def group_size(self) -> int:
        return 1 + (int(Recipe.neg_k) if self.recipe.neg_k == "all" else self.recipe.neg_k)


def training_command(built: BuiltConfig) -> str:
    """Shell or Python, with MODEL standing for the model to train."""
    return _COMMANDS[built.recipe.schema](built)


def _shell(module: str, *lines: list[object], comments: list[str]) -> str:
    start = f'python -m {module} --model_name_or_path "$MODEL" --output_dir model'
    words = (shlex.join(map(str, line)) for line in lines if line)
    return "\n".join([*comments, " \\\n  ".join([start, *words])])


def _lengths(built: BuiltConfig) -> list[object]:
    lengths = ["--query_max_len", built.recipe.max_length, "--passage_max_len", _PASSAGE_TOKENS]
    return [*lengths, "--train_group_size", built.group_size]


def _one_row_a_step(built: BuiltConfig) -> list[str]:
    return [
        f"# {built.labelled_rows:,} classification or clustering rows must not meet in-batch",
        "# negatives, so each step takes one row, on one GPU.",
        "# For whole batches, build with --tasks retrieval.",
    ]


def _tevatron(built: BuiltConfig) -> str:
    data: list[object] = ["--dataset_name", built.location, "--dataset_config", built.name]
    if not built.is_folder:
        data = ["--dataset_name", "json", "--dataset_path", built.location]
    if built.recipe.schema == "tevatron-ids":
        data += ["--corpus_name", built.location, "--corpus_config", f"{built.name}_corpus"]
    distils = built.is_scored and built.recipe.schema == "tevatron"
    # Distillation compares each query with its own passages only.
    alone = built.labelled_rows and not distils
    return _shell(
        "tevatron.retriever.driver.train" + "_distil" * distils,
        ["--do_train", "--attn_implementation", "sdpa", "--pooling", "mean", "--normalize"],
        ["--distil_temperature" if distils else "--temperature", _TEMPERATURE, *_lengths(built)],
        ["--per_device_train_batch_size", 1, "--gradient_accumulation_steps", _BATCH_ROWS]
        * bool(alone),
        data,
        comments=_one_row_a_step(built) if alone else [],
    )


def _flagembedding(built: BuiltConfig) -> str:
    data = [built.location]
    if built.is_folder:
        folder = os.path.join(built.location, built.name)
        data = [folder] * ("retrieval" in built.summary.tasks)
        data += [folder + NO_IN_BATCH_FOLDER] * bool(built.labelled_rows)
    distils = built.is_scored and built.recipe.score_scale != 1
    hint = "# To distil, add --knowledge_distillation True. Cosines first need --score-scale 50."
    return _shell(
        "FlagEmbedding.finetune.embedder.encoder_only.base",
        ["--sentence_pooling_method", "mean", "--temperature", _TEMPERATURE],
        _lengths(built),
        # Only in this mode does it heed the folder's name.
        ["--same_dataset_within_batch", True] * bool(built.labelled_rows),
        # With neither this nor a prompt, that mode puts "None" before each query.
        [] if built.has_prompts else ["--query_instruction_for_retrieval", ""],
        ["--knowledge_distillation", True] * distils,
        ["--train_data", *data],
        comments=[hint] * (built.is_scored and not distils),
    )


def _python(built: BuiltConfig, setup: list[str], *arguments: str) -> str:
    where = f"{built.location!r}, {built.name!r}"
    if not built.is_folder:
        where = f"'json', data_files={built.location!r}"
    given = ", ".join(["model", "train_dataset=rows", "loss=loss", *arguments])
    return "\n".join(
        [
            "import datasets, sentence_transformers as st",
            *setup,
            f"rows = datasets.load_dataset({where}, split='train')",
            f"trainer = st.SentenceTransformerTrainer({given})",
            "trainer.train()",
        ]
    )


def _sentence_transformers(built: BuiltConfig) -> str:
    setup = [
        "from sentence_transformers.sentence_transformer import losses",
        "model = st.SentenceTransformer(MODEL)",
        f"model.max_seq_length = {max(built.recipe.max_length, _PASSAGE_TOKENS)}",
    ]
    if built.is_scored:
        scale = built.recipe.score_scale
        temperature = scale * _TEMPERATURE
        setup += [
            f"similarity = lambda a, b: {scale:g} * st.util.pairwise_cos_sim(a, b)",
            f"loss = losses.DistillKLDivLoss(model, similarity, temperature={temperature:g})",
        ]
        return _python(built, setup)
    setup.append("loss = losses.MultipleNegativesRankingLoss(model)")
    if not built.labelled_rows:
        return _python(built, setup)
    steps = f"per_device_train_batch_size=1, gradient_accumulation_steps={_BATCH_ROWS}"
    setup += [*_one_row_a_step(built), f"args = st.SentenceTransformerTrainingArguments({steps})"]
    return _python(built, setup, "args=args")


def _pylate(built: BuiltConfig) -> str:
    lengths = f"query_length={built.recipe.max_length}, document_length={_PASSAGE_TOKENS}"
    setup = [
        "from pylate import losses, models, utils",
        f"model = models.ColBERT(MODEL, {lengths}, do_query_expansion=False)",
        "loss, collator = losses.Distillation(model), utils.ColBERTCollator(model.tokenize)",
    ]
    return _python(built, setup, "data_collator=collator")


_COMMANDS = {
    "tevatron": _tevatron,
    "tevatron-ids": _tevatron,
    "sentence-transformers": _sentence_transformers,
    "flagembedding": _flagembedding,
    "pylate": _pylate,
}
