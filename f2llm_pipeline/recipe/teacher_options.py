"""The options of `score` and `mine`, declared once like those of a recipe."""

from dataclasses import Field, dataclass, fields
from typing import Any, Literal

from f2llm_pipeline.recipe import parsers as parse
from f2llm_pipeline.recipe.options import MAX_PASSAGES, ReadOptions, option


@dataclass(frozen=True)
class TeacherOptions:
    """How the teacher runs"""

    query_prompt: str | None = option(
        None, parse.PROMPT, "Goes before each query. By default, the model's own does."
    )
    document_prompt: str | None = option(
        None, parse.PROMPT, "Goes before each document. By default, the model's own does."
    )
    instruction: str = option(
        "keep",
        parse.one_of("keep", "strip"),
        "Whether the teacher sees the prefix 'Instruct: ... Query: '. The output always keeps it.",
    )
    max_length: int | Literal["model"] = option(
        "model",
        parse.or_word("model", parse.integer(4)),
        "How many tokens of a text the teacher reads.",
    )
    precision: str = option(
        "auto", parse.one_of("auto", "float32"), "auto is bfloat16 where the device has it."
    )
    devices: tuple[str, ...] = option(
        ("auto",),
        parse.list_of(parse.NAME),
        "One process runs on each, such as cuda:0. auto is every GPU, or else the CPU.",
    )
    trust_remote_code: bool = option(False, parse.FLAG, "Lets the model run code of its own.")


@dataclass(frozen=True)
class MiningOptions:
    """Which documents become negatives"""

    depth: int = option(32, parse.integer(1, MAX_PASSAGES - 1), "How many negatives a row gets.")
    nv_threshold: float | Literal["off"] = option(
        0.95,
        parse.or_word("off", parse.positive(1)),
        "Keeps only negatives that score below this share of the positive's score.",
    )
    skip_top: int = option(
        0, parse.integer(0, MAX_PASSAGES), "Skips this many of the best non-positive documents."
    )
    max_score: float | Literal["off"] = option(
        "off", parse.or_word("off", parse.NUMBER), "Keeps only negatives that score at most this."
    )
    max_positive_rank: int | Literal["off"] = option(
        "off",
        parse.or_word("off", parse.integer(1)),
        "Drops the pairs whose positive the teacher ranks lower than this.",
    )


def _by_name(*groups: type) -> dict[str, Field[Any]]:
    return {each.name: each for group in groups for each in fields(group)}


SCORE_OPTIONS = _by_name(ReadOptions, TeacherOptions)
MINE_OPTIONS = _by_name(ReadOptions, TeacherOptions, MiningOptions)
