"""A job: one config's recipe, bound to an opened source and all else that decides its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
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
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.recipe.presets import OWL, SAMPLE, Preset, find_preset
from f2llm_pipeline.recipe.resolve import resolve
from f2llm_pipeline.rows.canonical import canonical_schema
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.sources.locate import SourceName, locate
from f2llm_pipeline.sources.source import Source, open_source
from f2llm_pipeline.storage.origin import Origin


@dataclass(frozen=True)
class Job:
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
            sorted(evaluation.fingerprint for evaluation in self.evaluation_sets),
        )

    @cached_property
    def shards(self) -> list[list[Shard]]:
        """For each file of the source, the shards that can hold a row of this job."""
        return [
            [] if file.fate_of_all(self.recipe) else shards
            for file, shards in zip(self.source.files, shards_of(self.source), strict=True)
        ]

    @property
    def splits(self) -> dict[str, Fate]:
        both = {"train": Fate.TRAIN, "validation": Fate.VALIDATION}
        return both if self.recipe.holdout else {"train": Fate.TRAIN}

    @property
    def schema(self) -> Schema:
        return find_schema(self.recipe.schema)

    @property
    def no_rows(self) -> pa.Table:
        """An empty canonical batch, whose views have the types of the output."""
        layout, with_prompt = self.source.layout, self.source.files[0].with_prompt
        return canonical_schema(layout.is_scored, layout.has_language, with_prompt).empty_table()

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
    ) -> None:
        self._source, self._revision, self._token = source, revision, token
        self._cache, self._executor = cache, executor
        self._origins: dict[object, Origin] = {}

    def open(
        self, name: str | None, options: Mapping[str, Any], measures_lengths: bool = False
    ) -> Job:
        preset = find_preset(name)
        where = preset.source if self._source is None else self._source
        recipe = resolve(preset, options, on_sample=where == SAMPLE)
        counting = (recipe.tokenizer, recipe.max_length) != (Recipe.tokenizer, Recipe.max_length)
        if counting and not (recipe.length_edges or measures_lengths):
            raise F2LLMError(
                f"tokenizer and max_length apply only to length bins, and {preset.name} has none. "
                "Leave them out, or give length_edges."
            )
        evaluation_sets = [read_evaluation_set(path) for path in recipe.decontaminate]
        tokenizer = find_tokenizer(recipe.tokenizer, self._token) if recipe.length_edges else None

        scored_sample = where == SAMPLE and (preset.source == OWL or bool(recipe.score_users))
        if (key := (where, scored_sample)) not in self._origins:
            found = locate(where, self._revision, self._token, self._cache, scored_sample)
            self._origins[key] = found
        source = open_source(self._origins[key], recipe, self._cache, self._executor)
        if recipe.score_users and not source.layout.is_scored:
            raise F2LLMError(
                f"{' and '.join(recipe.score_users)} needs teacher scores, and "
                f"{source.files[0].path} ({source.layout.title} data) has none. "
                "Use a scored source, or change the option"
                + (' to "off".' if recipe.nv_threshold != "off" else ".")
            )
        return Job(preset, recipe, source, tokenizer, evaluation_sets, self._cache)
