"""The options, their validation and the presets."""

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from fractions import Fraction
from itertools import pairwise
from typing import Any, Literal

from f2llm_pipeline import options as parse
from f2llm_pipeline.errors import F2LLMError

F2LLM = "codefuse-ai/F2LLM"
OWL = "Shuu12121/owl_code_search_hard_negative_datasets-Pre_kd"
SAMPLE = "sample"
SAMPLE_SIZE = 150
MODERNBERT = "answerdotai/ModernBERT-base"
MAX_PASSAGES = 10_000

TASKS = ("retrieval", "clustering", "classification")
TEVATRON_SCHEMAS = ("tevatron", "tevatron-ids")
FIXED_WIDTH_SCHEMAS = ("sentence-transformers", "pylate")
SCHEMAS = (*TEVATRON_SCHEMAS, *FIXED_WIDTH_SCHEMAS, "flagembedding")


def _option(default: object, parser: parse.Parser[Any], help: str) -> Any:
    return field(default=default, metadata={"parse": parser, "help": help})


@dataclass(frozen=True)
class Recipe:
    """Every option that decides rows, in normal form. Make one with `resolve`."""

    size: int | Literal["all"] = _option(
        "all", parse.or_word("all", parse.integer(1)), "rows to sample, or all"
    )
    seed: int = _option(42, parse.integer(0), "seed of every random choice")
    neg_k: int | Literal["all"] = _option(
        7, parse.or_word("all", parse.integer(1, MAX_PASSAGES)), "negatives a row, or all"
    )
    negatives: str = _option(
        "random", parse.one_of("random", "top"), "random, or top: the hardest that pass"
    )
    min_negatives: int = _option(
        1, parse.integer(1, MAX_PASSAGES), "drop rows with fewer usable negatives"
    )
    nv_threshold: float | Literal["off"] = _option(
        "off",
        parse.or_word("off", parse.positive(1)),
        "keep negatives that score below this share of the positive's score, or off",
    )
    include: tuple[str, ...] = _option(
        ("*",), parse.set_of(parse.text, False), "files or languages to read: names or globs"
    )
    exclude: tuple[str, ...] = _option(
        (), parse.set_of(parse.text), "files or languages to leave out: names or globs"
    )
    tasks: tuple[str, ...] = _option(
        tuple(sorted(TASKS)),
        parse.set_of(parse.one_of(*TASKS), False),
        "task types to keep: " + ", ".join(TASKS),
    )
    task_types: tuple[str, ...] = _option(
        (), parse.mapping_to(parse.one_of(*TASKS)), "set a file's task type: FILE=TYPE"
    )
    length_edges: tuple[int, ...] = _option(
        (), parse.list_of(parse.integer(1)), "token counts at which a new length bin starts"
    )
    length_weights: tuple[str, ...] = _option(
        ("1",), parse.list_of(parse.weight), "each length bin's weight"
    )
    tokenizer: str = _option(MODERNBERT, parse.text, "tokenizer that counts: NAME[@REV] or folder")
    max_length: int = _option(512, parse.integer(1, 32_768), "cap on a query's token count")
    metadata: bool = _option(False, parse.flag, "add source and task_type to Tevatron rows")
    schema: str = _option("tevatron", parse.one_of(*SCHEMAS), ", ".join(SCHEMAS))
    instruction: str = _option(
        "keep", parse.one_of("keep", "strip"), "keep or strip the Instruct: … Query: prefix"
    )
    score_scale: float = _option(1.0, parse.positive(), "multiply the emitted scores by this")
    shuffle: bool = _option(False, parse.flag, "write rows in one seeded order over all sources")
    holdout: int = _option(0, parse.integer(0), "rows of a validation split")
    decontaminate: tuple[str, ...] = _option(
        (), parse.set_of(parse.text), "drop the queries of these evaluation files"
    )
    max_per_source: int | Literal["all"] = _option(
        "all", parse.or_word("all", parse.integer(1)), "most rows to take from one source"
    )
    dedupe: bool = _option(False, parse.flag, "keep one row for each query and positive")

    @property
    def shares(self) -> list[Fraction]:
        weights = [Fraction(weight) for weight in self.length_weights]
        return [weight / sum(weights) for weight in weights]

    @property
    def compares_queries(self) -> bool:
        return bool(self.dedupe or self.holdout or self.decontaminate)

    @property
    def needs_plan(self) -> bool:
        """Whether a row's fate depends on more than the row itself."""
        return self.size != "all" or self.max_per_source != "all" or self.compares_queries

    @property
    def score_users(self) -> list[str]:
        """The options in force that cannot work without teacher scores."""
        users = {
            f"nv_threshold={self.nv_threshold}": self.nv_threshold != "off",
            f"score_scale={self.score_scale}": self.score_scale != 1,
            'schema="pylate"': self.schema == "pylate",
        }
        return [option for option, in_force in users.items() if in_force]

    def as_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


OPTIONS = {option.name: option for option in fields(Recipe)}


@dataclass(frozen=True)
class Preset:
    names: tuple[str, ...]
    description: str
    source: str
    jsonl_stem: str
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.names[0]


_SAMPLED = {"size": 680_000, "tasks": ["retrieval"]}
PRESETS = (
    Preset(("full",), "Every usable row, of every task type.", F2LLM, "f2llm", {}),
    Preset(("680k",), "A uniform sample of retrieval rows.", F2LLM, "f2llm_680k", _SAMPLED),
    Preset(
        ("lenbalanced_680k", "lenbalanced"),
        "Retrieval rows in equal thirds by query length: <100, 100-299 and 300+ tokens.",
        F2LLM,
        "f2llm_lenbalanced_680k",
        {**_SAMPLED, "length_edges": [100, 300], "length_weights": [1, 1, 1]},
    ),
    Preset(
        ("lenbal6633_680k", "lenbal6633"),
        "Retrieval rows, two thirds with queries under 100 tokens and one third longer.",
        F2LLM,
        "f2llm_lenbal6633_680k",
        {**_SAMPLED, "length_edges": [100], "length_weights": [2, 1]},
    ),
    Preset(
        ("owl_kd",),
        "Code search rows with teacher scores and the hardest negatives under a threshold.",
        OWL,
        "owl_kd",
        {"negatives": "top", "nv_threshold": 0.99},
    ),
)
PRESET_BY_NAME = {name: preset for preset in PRESETS for name in preset.names}


def find_preset(name: str | None) -> Preset:
    if name not in PRESET_BY_NAME:
        problem = "No config name was given" if name is None else f"Unknown config {name!r}"
        raise F2LLMError(f"{problem}. Choose one of: {', '.join(PRESET_BY_NAME)}.")
    return PRESET_BY_NAME[name]


def resolve(preset: Preset, given: Mapping[str, Any], *, on_sample: bool = False) -> Recipe:
    """The preset with the user's options laid over it."""
    values = {name: _parse(name, value) for name, value in {**preset.options, **given}.items()}
    if on_sample and "size" in values and "size" not in given:
        values["size"] = SAMPLE_SIZE
    bins = len(values.get("length_edges", ())) + 1
    if "length_weights" not in given and len(values.get("length_weights", ())) != bins:
        values["length_weights"] = ("1",) * bins
    recipe = Recipe(**values)
    _refuse_conflicts(recipe)
    return recipe


def _parse(name: str, value: Any) -> Any:
    if name not in OPTIONS:
        close = difflib.get_close_matches(name, OPTIONS, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(OPTIONS)}."
        raise F2LLMError(f"Unknown option {name!r}. {hint}")
    try:
        return OPTIONS[name].metadata["parse"](value)
    except ValueError as expected:
        raise F2LLMError(f"{name}={value!r} is not valid. Give {expected}.") from None


def _refuse_conflicts(recipe: Recipe) -> None:
    edges, weights, schema = recipe.length_edges, recipe.length_weights, recipe.schema
    conflicts = {
        f"length_edges={list(edges)} must rise. Sort them and remove repeats.": any(
            low >= high for low, high in pairwise(edges)
        ),
        f"length_edges={list(edges)} make {len(edges) + 1} bin(s), but length_weights has "
        f"{len(weights)} value(s). Give one weight a bin.": len(weights) != len(edges) + 1,
        "length_weights are all 0. Give one bin a weight above 0.": set(weights) == {"0"},
        f"No query can reach length_edges={list(edges)} with max_length={recipe.max_length}. "
        "Raise max_length or lower the edge.": max(edges, default=0) > recipe.max_length,
        'Length bins cannot apply with size="all". Give a size, or use the full config.': (
            bool(edges) and recipe.size == "all"
        ),
        f'schema="{schema}" has a fixed width, so neg_k="all" cannot apply. Give a number.': (
            schema in FIXED_WIDTH_SCHEMAS and recipe.neg_k == "all"
        ),
        f'metadata cannot apply to schema="{schema}", whose trainer would misread the extra '
        "columns. Leave it out.": recipe.metadata and schema not in TEVATRON_SCHEMAS,
        'schema="tevatron-ids" holds no scores, so score_scale cannot apply. Use '
        'schema="tevatron" to distil.': schema == "tevatron-ids" and recipe.score_scale != 1,
    }
    for message, found in conflicts.items():
        if found:
            raise F2LLMError(message)
