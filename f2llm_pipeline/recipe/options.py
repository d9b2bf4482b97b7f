"""Every option, declared once. Flags, keywords and docstrings all come from here."""

from dataclasses import asdict, dataclass, field, fields, replace
from fractions import Fraction
from typing import Any, Literal

from f2llm_pipeline.recipe import parsers as parse
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME
from f2llm_pipeline.recipe.traits import SCHEMA_TRAITS, SchemaTraits

MODERNBERT = "answerdotai/ModernBERT-base"
MAX_PASSAGES = 10_000
TASKS = ("retrieval", "clustering", "classification")
ROLES = (
    *("query", "positives", "negatives", "scores", "positive_scores", "negative_scores", "label"),
    *("query_id", "prompt", "source", "task_type", "split"),
)


def option(default: object, parser: parse.Parser, meaning: str) -> Any:
    return field(default=default, metadata={"parser": parser, "meaning": meaning})


@dataclass(frozen=True)
class ReadOptions:
    """What to read"""

    include: tuple[str, ...] = option(
        ("*",), parse.set_of(parse.NAME, False), "The sources or files to read, by name or glob."
    )
    exclude: tuple[str, ...] = option(
        (), parse.set_of(parse.NAME), "The sources or files to leave out, by name or glob."
    )
    columns: tuple[str, ...] = option(
        (),
        parse.columns_by_role(ROLES),
        "Sets the column of a role, with dots for nested fields. An empty name unsets the role.",
    )
    group: bool = option(
        False, parse.FLAG, "Merges the rows of each query, keeping all positives and negatives."
    )
    task_types: tuple[str, ...] = option(
        (), parse.mapping_to(parse.one_of(*TASKS)), "Sets the task type of a source or file."
    )
    instruction: str = option(
        "keep",
        parse.one_of("keep", "strip"),
        "Whether texts keep the prefix 'Instruct: ... Query: '.",
    )

    @property
    def chosen_columns(self) -> dict[str, list[str]]:
        chosen: dict[str, list[str]] = {}
        for role, _, column in (pair.partition("=") for pair in self.columns):
            chosen.setdefault(role, []).extend(
                [column.strip().lower().replace(" ", "_")] if column else []
            )
        return chosen

    @property
    def strips(self) -> bool:
        return self.instruction == "strip"


@dataclass(frozen=True)
class SamplingOptions:
    """Which rows to keep"""

    size: int | Literal["all"] = option(
        "all", parse.or_word("all", parse.integer(1)), "How many rows to sample."
    )
    seed: int = option(42, parse.integer(0), "The seed of every choice for the training rows.")
    tasks: tuple[str, ...] = option(
        tuple(sorted(TASKS)), parse.set_of(parse.one_of(*TASKS), False), "The task types to keep."
    )
    decontaminate: tuple[str, ...] = option(
        (), parse.set_of(parse.PATH), "Evaluation files. Rows with their queries are dropped."
    )
    dedupe: bool = option(False, parse.FLAG, "Keeps one row for each query and positive.")
    max_per_source: int | Literal["all"] = option(
        "all", parse.or_word("all", parse.integer(1)), "The most rows to take from one source."
    )
    holdout: int = option(0, parse.integer(0), "How many rows go to a validation split.")
    holdout_seed: int = option(42, parse.integer(0), "The seed of the validation split alone.")
    source_weights: tuple[str, ...] = option(
        (),
        parse.weights_or_rule(list(PRESET_BY_NAME)),
        "Each source's share of size, by label, name or glob; or natural; or like:CONFIG.",
    )


@dataclass(frozen=True)
class LengthOptions:
    """Balancing query lengths"""

    length_edges: tuple[int, ...] = option(
        (), parse.list_of(parse.integer(1)), "The token counts at which a new length bin starts."
    )
    length_weights: tuple[str, ...] = option(
        ("1",), parse.list_of(parse.WEIGHT), "One weight for each length bin, such as 2 or 2/3."
    )
    tokenizer: str = option(
        MODERNBERT, parse.PATH, "The tokenizer that counts: a name, name@revision or a folder."
    )
    max_length: int = option(512, parse.integer(1, 32_768), "The cap on a query's token count.")


@dataclass(frozen=True)
class NegativeOptions:
    """Which negatives to keep"""

    neg_k: int | Literal["all"] = option(
        7, parse.or_word("all", parse.integer(0, MAX_PASSAGES)), "How many negatives a row gets."
    )
    negatives: str = option(
        "random", parse.one_of("random", "top"), "Takes negatives at random, or the hardest."
    )
    min_negatives: int = option(
        1, parse.integer(0, MAX_PASSAGES), "Drops rows with fewer usable negatives than this."
    )
    nv_threshold: float | Literal["off"] = option(
        "off",
        parse.or_word("off", parse.positive(1)),
        "Keeps only negatives that score below this share of the positive's score.",
    )


@dataclass(frozen=True)
class OutputOptions:
    """What the rows look like"""

    schema: str = option(
        "tevatron", parse.one_of(*SCHEMA_TRAITS), "The trainer whose columns the rows get."
    )
    metadata: bool = option(False, parse.FLAG, "Adds source and task_type to Tevatron rows.")
    scores: str = option(
        "keep", parse.one_of("keep", "drop"), "Whether teacher scores are written."
    )
    score_scale: float = option(1.0, parse.positive(), "Multiplies the scores that are written.")
    shuffle: bool = option(False, parse.FLAG, "Puts the rows of all sources in one seeded order.")
    by_source: bool = option(False, parse.FLAG, "Gives a split for each source instead of train.")


OPTION_GROUPS = (ReadOptions, SamplingOptions, LengthOptions, NegativeOptions, OutputOptions)


@dataclass(frozen=True)
class Recipe(OutputOptions, NegativeOptions, LengthOptions, SamplingOptions, ReadOptions):
    """Every option that decides rows, in normal form. Make one with `resolve`."""

    def only[Group: (ReadOptions, NegativeOptions)](self, group: type[Group]) -> Group:
        """One group's options as a value, for the stages and cache keys that need no others."""
        return group(**{each.name: getattr(self, each.name) for each in fields(group)})

    @property
    def traits(self) -> SchemaTraits:
        return SCHEMA_TRAITS[self.schema]

    @property
    def shares(self) -> list[Fraction]:
        weights = [Fraction(weight) for weight in self.length_weights]
        return [weight / sum(weights) for weight in weights]

    @property
    def needs_plan(self) -> bool:
        """Whether a row's fate depends on more than the row itself."""
        samples = self.size != "all" or self.max_per_source != "all"
        return bool(samples or self.dedupe or self.holdout or self.decontaminate or self.by_source)

    @property
    def imitated_config(self) -> str | None:
        """The CONFIG of `source_weights="like:CONFIG"`."""
        rule = "".join(self.source_weights)
        return rule.removeprefix("like:") if rule.startswith("like:") and "=" not in rule else None

    @property
    def imitated(self) -> Recipe | None:
        """This recipe with that config's tasks and bins."""
        if self.imitated_config is None:
            return None
        own = PRESET_BY_NAME[self.imitated_config].options
        return replace(
            self,
            source_weights=(),
            tasks=tuple(task for task in self.tasks if task in own.get("tasks", TASKS)),
            length_edges=tuple(own.get("length_edges", ())),
            length_weights=tuple(map(str, own.get("length_weights", [1]))),
        )

    @property
    def counts_tokens(self) -> bool:
        return bool(self.length_edges or (self.imitated and self.imitated.length_edges))

    @property
    def score_users(self) -> list[str]:
        """The options in force that cannot work without teacher scores."""
        users = []
        if self.nv_threshold != "off":
            users.append(f"nv_threshold={self.nv_threshold}")
        if self.score_scale != 1:
            users.append(f"score_scale={self.score_scale}")
        if self.traits.needs_scores:
            users.append(f'schema="{self.schema}"')
        return users

    def as_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


OPTIONS = {each.name: each for each in fields(Recipe)}
