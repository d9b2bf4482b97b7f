"""A job: one config's recipe, bound to an opened source and all else that decides its rows."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from f2llm_pipeline.cache import Cache, digest
from f2llm_pipeline.canonical import canonical_schema
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.hub import Token
from f2llm_pipeline.queries.evaluation import EvaluationSet, read_evaluation_set
from f2llm_pipeline.queries.lengths import Tokenizer, find_tokenizer
from f2llm_pipeline.recipe import OWL, SAMPLE, Preset, Recipe, find_preset, resolve
from f2llm_pipeline.schemas import view
from f2llm_pipeline.shards import Shard, shards_of
from f2llm_pipeline.sources.origin import Origin, locate
from f2llm_pipeline.sources.source import Source, open_source
from f2llm_pipeline.summary import Fate

SourceName = str | os.PathLike[str] | None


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
    def schema(self) -> pa.Schema:
        layout = self.source.layout
        no_rows = canonical_schema(
            layout.is_scored, layout.has_language, self.source.files[0].with_prompt
        ).empty_table()
        return view(no_rows, self.recipe).schema


class Opener:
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
