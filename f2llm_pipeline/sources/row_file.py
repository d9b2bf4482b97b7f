"""A file of rows, read as its whole source is: with every label, and its queries as emitted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, repeated, to_mask
from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.base import NEEDS_AN_INDEX
from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.rows.candidates import Candidates
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.rows.instructions import infer_tasks, strip_instructions
from f2llm_pipeline.sources import spellings
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.survey import IdStyle, row_sources
from f2llm_pipeline.sources.values import in_evaluation_split


@dataclass(frozen=True)
class RowForm:
    """What all rows of a source have in common."""

    is_scored: bool
    optional_labels: tuple[str, ...]  # of prompt, language and type
    id_style: IdStyle
    strips: bool
    # The rows of a stored config are not cleaned again.
    verbatim: bool
    # Only the first rows were seen to be scored, and no option drops those that are not.
    expects_scores: bool


@dataclass(frozen=True)
class RowFile:
    layout: Layout
    form: RowForm
    name: str  # the source that its rows belong to, unless they name their own
    first_id: int  # the position of its first row in the whole source
    task: str | None  # of all its rows; otherwise each row tells its own
    own_sources: tuple[str, ...]  # that its rows belong to
    excluded_sources: tuple[str, ...]
    is_marked: bool  # as having no in-batch negatives
    split: str
    label: str = ""  # in a mix, where it goes before its path, its sources and its ids

    def _labelled(self, name: str) -> str:
        return f"{self.label}/{name}" if self.label else name

    @property
    def path(self) -> str:
        return self._labelled(self.layout.path)

    @property
    def source_name(self) -> str:
        return self._labelled(self.name)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        return tuple(map(self._labelled, self.own_sources))

    @cached_property
    def rows(self) -> int:
        return self.layout.rows

    @cached_property
    def fingerprint(self) -> object:
        """All that decides which of its rows are usable, and what their texts are."""
        form = [self.form.is_scored, self.form.verbatim]
        return [
            self.layout.fingerprint,
            form,
            self.task,
            self.is_marked,
            self.own_sources,
            self.excluded_sources,
        ]

    @cached_property
    def identity(self) -> str:
        """All that decides what `read` yields."""
        return digest(
            self.fingerprint, repr(self.form), self.name, self.first_id, self.split, self.label
        )

    def docid_prefixes(self, sources: pa.Array) -> pa.Array | None:
        if self.form.id_style is IdStyle.WITH_SOURCE:
            return sources
        is_needed = self.label and self.layout.has_own_docids
        return repeated(self.label, len(sources)) if is_needed else None

    def fate_of_all(self, recipe: Recipe) -> Fate | None:
        """Why every row is dropped, where that is known without reading one."""
        return Fate.OTHER_TASK if self.task and self.task not in recipe.tasks else None

    def read(
        self, groups: range, wanted: Array | None = None, most_negatives: int | None = None
    ) -> Iterator[Candidates]:
        for batch in self.layout.read(groups, wanted, most_negatives):
            labels = self._labels(batch)
            dropped = {
                Fate.EVALUATION_SPLIT: in_evaluation_split(
                    batch.labels.get("split"), len(batch.rows)
                )
            }
            if self.excluded_sources:
                excluded = pa.array(map(self._labelled, self.excluded_sources), TEXT)
                dropped[Fate.EXCLUDED_SOURCE] = to_mask(pc.is_in(labels["source"], excluded))
            if self.form.is_scored and batch.positive_scores is None:
                above, below = (
                    np.full(each.shape, np.nan) for each in (batch.positives, batch.negatives)
                )
                batch = replace(batch, positive_scores=above, negative_scores=below)
            if self.form.expects_scores and batch.positive_scores is not None:
                self._refuse_unscored(batch)
            yield replace(
                batch,
                query=strip_instructions(batch.query) if self.form.strips else batch.query,
                labels=labels,
                dropped=dropped,
                verbatim=self.form.verbatim,
                docid_prefixes=self.docid_prefixes(labels["source"]),
            )

    def _refuse_unscored(self, batch: Candidates) -> None:
        scores = np.hstack([cast(Array, batch.positive_scores), cast(Array, batch.negative_scores)])
        if "language" not in self.layout.labels and not np.isfinite(scores).any(axis=1).all():
            raise F2LLMError(
                f"{self.path} has scores only in some rows, unlike its first. {NEEDS_AN_INDEX}"
            )

    def _labels(self, batch: Candidates) -> Columns:
        count = len(batch.rows)
        source = row_sources(batch.labels, self.name, count)
        labels = {
            "query_id": self._ids(batch, source),
            "source": source,
            "task_type": self._tasks(batch),
        }
        for name, separator in (("query_id", ":"), ("source", "/")) if self.label else ():
            parts = (pa.scalar(self.label, TEXT), labels[name], pa.scalar(separator, TEXT))
            labels[name] = pc.binary_join_element_wise(*parts)
        for name in self.form.optional_labels:
            usual = "normal" if name == "type" else ""
            stated = batch.labels.get(name)
            labels[name] = repeated(usual, count) if stated is None else stated.fill_null(usual)
        return labels

    def _ids(self, batch: Candidates, source: pa.Array) -> pa.Array:
        own, style = batch.labels.get("query_id"), self.form.id_style
        if own is not None and (style is IdStyle.OWN or "query_id" not in self.layout.labels):
            return own
        position = pa.array(batch.rows + self.first_id).cast(TEXT)
        if own is None:
            return position
        parts = [source, own, *[position] * (style is IdStyle.WITH_POSITION)]
        return pc.binary_join_element_wise(*parts, pa.scalar(":", TEXT))

    def _tasks(self, batch: Candidates) -> pa.Array:
        if self.task:
            return repeated(self.task, len(batch.rows))
        tasks = infer_tasks(batch.query, batch.labels.get("prompt"))
        if (stated := batch.labels.get("task_type")) is not None:
            types, meanings = (
                pa.array(each, TEXT) for each in zip(*spellings.TASK_OF_TYPE.items(), strict=True)
            )
            tasks = pc.coalesce(meanings.take(pc.index_in(stated, types)), tasks)
        if self.is_marked:
            tasks = pc.if_else(pc.equal(tasks, "retrieval"), pa.scalar("clustering", TEXT), tasks)
        return tasks
