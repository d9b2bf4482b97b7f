"""A job: one config's recipe, bound to an opened source and all else that decides its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from f2llm_pipeline.base.cache import Cache, digest
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.plan.evaluation import EvaluationSet, read_evaluation_set
from f2llm_pipeline.plan.lengths import Tokenizer, find_tokenizer
from f2llm_pipeline.plan.shards import Shard, shards_of
from f2llm_pipeline.recipe.options import ReadOptions, Recipe
from f2llm_pipeline.recipe.presets import OWL, Preset, find_preset
from f2llm_pipeline.recipe.resolve import parse_option, resolve
from f2llm_pipeline.rows.canonical import LABELS, canonical_schema
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.sources.locate import SourceName, is_sample, locate
from f2llm_pipeline.sources.selection import files_named
from f2llm_pipeline.sources.source import Source, open_source
from f2llm_pipeline.sources.stored import pick_stored, teacher_tables
from f2llm_pipeline.storage.downloads import Downloads
from f2llm_pipeline.storage.origin import Origin


@dataclass(frozen=True)
class Job:
    name: str  # the preset's, or that of a config that the source holds
    preset: Preset
    recipe: Recipe
    source: Source
    tokenizer: Tokenizer | None
    evaluation_sets: list[EvaluationSet]
    cache: Cache

    @cached_property
    def id(self) -> str:
        """Changes whenever the rows could."""
        # Paths and globs count through what they lead to.
        led_to = ("include", "exclude", "task_types", "tokenizer", "decontaminate")
        return digest(
            {name: value for name, value in self.recipe.as_dict().items() if name not in led_to},
            self.source.fingerprint,
            self.tokenizer and self.tokenizer.fingerprint,
            sorted(
                (evaluation.name, evaluation.fingerprint) for evaluation in self.evaluation_sets
            ),
        )

    @cached_property
    def shards(self) -> list[list[Shard]]:
        """For each file of the source, the shards that can hold a row of this job."""
        return [
            [] if file.fate_of_all(self.recipe) else shards
            for file, shards in zip(
                self.source.files, shards_of(self.source, self.recipe), strict=True
            )
        ]

    @property
    def splits(self) -> dict[str, Fate]:
        both = {"train": Fate.TRAIN, "validation": Fate.VALIDATION}
        stored = any(file.split == "validation" for file in self.source.files)
        return both if self.recipe.holdout or stored else {"train": Fate.TRAIN}

    @property
    def writes_scores(self) -> bool:
        return self.source.form.is_scored and self.recipe.scores == "keep"

    @property
    def schema(self) -> Schema:
        return find_schema(self.recipe.schema)

    @property
    def no_rows(self) -> pa.Table:
        """An empty canonical batch, whose views have the types of the output."""
        labels = (*LABELS, *self.source.form.optional_labels)
        return canonical_schema(self.writes_scores, labels).empty_table()

    @property
    def columns(self) -> pa.Schema:
        return self.schema.view(self.no_rows, self.recipe).schema


class JobOpener:
    """Opens jobs. Those of one opener see each source at one and the same commit."""

    def __init__(
        self,
        source: SourceName,
        revision: str | None,
        token: Token,
        cache: Cache,
        executor: Executor,
        downloads: Downloads | None = None,
        for_stream: bool = False,
    ) -> None:
        self._downloads, self._for_stream = downloads or Downloads(enabled=False), for_stream
        self._source, self._revision, self._token = source, revision, token
        self._cache, self._executor = cache, executor
        self._origins: dict[object, Origin] = {}

    def open(
        self, name: str | None, options: Mapping[str, Any], measures_lengths: bool = False
    ) -> Job:
        preset, origin, recipe = self._resolve(name, options)
        counting = (recipe.tokenizer, recipe.max_length) != (Recipe.tokenizer, Recipe.max_length)
        if counting and not (recipe.length_edges or measures_lengths):
            raise F2LLMError(
                f"tokenizer and max_length apply only to length bins, and {preset.name} has none. "
                "Leave them out, or give length_edges."
            )
        cache, executor = self._cache, self._executor
        evaluation = [read_evaluation_set(path, cache, executor) for path in recipe.decontaminate]
        tokenizer = find_tokenizer(recipe.tokenizer, self._token) if recipe.length_edges else None
        self._downloads.start(files_named(origin, recipe.only(ReadOptions)))
        origin = replace(origin, may_estimate=self._for_stream and not recipe.needs_plan)
        source = open_source(origin, recipe, cache, executor)
        if "neg_k" not in options and not origin.config:
            recipe = _no_wider_than(source, recipe)
        _refuse_unfit(source, recipe)
        return Job(
            origin.config or preset.name, preset, recipe, source, tokenizer, evaluation, cache
        )

    def _origin(self, where: SourceName, scored_sample: bool = False) -> Origin:
        if (key := (where if self._source is None else None, scored_sample)) not in self._origins:
            found = locate(where, self._revision, self._token, self._cache, scored_sample)
            self._origins[key] = found
        return self._origins[key]

    def _resolve(
        self, name: str | None, options: Mapping[str, Any]
    ) -> tuple[Preset, Origin, Recipe]:
        parsed = {option: parse_option(option, value) for option, value in options.items()}
        if self._source is not None and not is_sample(self._source):
            whole = self._origin(self._source)
            if stored := pick_stored(whole, name, parsed.get("include", Recipe.include)):
                recipe = resolve(replace(stored.preset, options={}), stored.options(parsed))
                return stored.preset, stored.origin(whole, recipe.schema), recipe
        preset = find_preset("full" if name is None and self._source is not None else name)
        where = preset.source if self._source is None else self._source
        recipe = resolve(preset, parsed, on_sample=is_sample(where))
        scored_sample = is_sample(where) and (preset.source == OWL or bool(recipe.score_users))
        return preset, teacher_tables(self._origin(where, scored_sample)), recipe


def _no_wider_than(source: Source, recipe: Recipe) -> Recipe:
    """Triplets should not be made seven wide by repeating their one negative."""
    widths = [file.layout.negative_columns for file in source.files if not file.fate_of_all(recipe)]
    if recipe.traits.fixed_width and widths and all(widths):
        return replace(recipe, neg_k=min(int(recipe.neg_k), max(widths)))
    return recipe


def _refuse_unfit(source: Source, recipe: Recipe) -> None:
    if recipe.min_negatives and not any(file.layout.has_negatives for file in source.files):
        unused = ", ".join(source.columns.get("unused", ()))
        raise F2LLMError(
            f"{source.files[0].path} has no negatives. Find some with `f2llm-tevatron mine`, or "
            "add --neg-k 0 for plain pairs."
            + f" If they are in one of {unused}, add --columns negatives=NAME."
            * bool(unused)
        )
    if recipe.holdout and any(file.split == "validation" for file in source.files):
        raise F2LLMError(
            f"{source.origin.config} already has a validation split. Leave holdout out, or add "
            "--exclude '*validation*'."
        )
