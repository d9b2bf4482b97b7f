"""A job: one config's recipe, bound to an opened source and all else that decides its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from f2llm_pipeline.base.cache import Cache, digest
from f2llm_pipeline.plan.evaluation import EvaluationSet
from f2llm_pipeline.plan.lengths import Tokenizer
from f2llm_pipeline.plan.shards import Shard, shards_of
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.recipe.presets import Preset
from f2llm_pipeline.rows.canonical import LABELS, canonical_schema
from f2llm_pipeline.schemas import find_schema
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.sources.names import split_names
from f2llm_pipeline.sources.source import Source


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

    @cached_property
    def imitated(self) -> Job | None:
        """The job whose mix of sources this one is to have."""
        return replace(self, recipe=recipe) if (recipe := self.recipe.imitated) else None

    @cached_property
    def split_of_source(self) -> dict[str, str]:
        """Under `by_source`."""
        files = (file for file in self.source.files if file.split == "train")
        sources = (
            name for file in files if not file.fate_of_all(self.recipe) for name in file.sources
        )
        reserved = (table.name for table in self.schema.side_tables)
        return split_names(sources, reserved) if self.recipe.by_source else {}

    @property
    def splits(self) -> list[str]:
        """The plan leaves out those of sources that get no row."""
        stored = any(file.split == "validation" for file in self.source.files)
        training = [*self.split_of_source.values()] or ["train"]
        return training + ["validation"] * bool(self.recipe.holdout or stored)

    @property
    def writes_scores(self) -> bool:
        return self.source.files[0].form.is_scored and self.recipe.scores == "keep"

    @property
    def schema(self) -> Schema:
        return find_schema(self.recipe.schema)

    @property
    def no_rows(self) -> pa.Table:
        """An empty canonical batch, whose views have the types of the output."""
        labels = (*LABELS, *self.source.optional_labels)
        return canonical_schema(self.writes_scores, labels).empty_table()

    @property
    def columns(self) -> pa.Schema:
        return self.schema.view(self.no_rows, self.recipe).schema
