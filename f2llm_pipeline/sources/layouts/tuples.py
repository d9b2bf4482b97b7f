"""sentence-transformers triplets and tuples: a column for each passage."""

import re
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns
from f2llm_pipeline.formats.columns import ValueType, ValueTypes
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.values import score_matrix

_NEGATIVE = re.compile(r"negative(?:_(\d+))?")


class Tuples(Layout):
    title = "sentence-transformers"
    identifying_columns: ClassVar[tuple[str, ...]] = (
        "anchor",
        "positive",
        "negative",
        "negative_1",
    )
    query_names: tuple[str, ...] = ("query", "anchor", "question")
    positive_names: tuple[str, ...] = ("positive", "passage", "answer")

    @cached_property
    def _positions(self) -> dict[str, int]:
        """The negatives' columns, in order, with the number in each one's name."""
        found = filter(None, map(_NEGATIVE.fullmatch, self.table.index.columns))
        numbered = sorted((int(match[1] or 0), match[0]) for match in found)
        if not numbered:
            self.table.column("negative_1", "negative")
        # A lone `negative` is the first; beside numbered ones it must not share a key with them.
        return {name: number if len(numbered) > 1 else number or 1 for number, name in numbered}

    @property
    def negative_columns(self) -> int:
        return len(self._positions)

    @property
    def is_scored(self) -> bool:
        return self.table.holds("scores")

    def value_types(self, most_negatives: int | None) -> ValueTypes:
        names = [self.table.column(*self.query_names), self.table.column(*self.positive_names)]
        value_types = dict.fromkeys(names + list(self._positions)[:most_negatives], ValueType.TEXT)
        return value_types | ({"scores": ValueType.SCORES} if self.is_scored else {})

    def candidates(self, rows: Array, columns: Columns) -> Candidates:
        negatives = [name for name in self._positions if name in columns]
        names = [self.table.column(*self.positive_names), *negatives]
        indices = np.arange(len(names) * len(rows)).reshape(len(names), -1).T
        scores = None
        if self.is_scored:
            lengths = np.full(len(rows), 1 + self.negative_columns)
            scores = score_matrix(self.table, rows, columns["scores"], lengths, "scores")
        return Candidates(
            rows,
            columns[self.table.column(*self.query_names)],
            Passages.of(pa.concat_arrays([columns[name] for name in names]), self.options),
            positives=indices[:, :1],
            negatives=indices[:, 1:],
            positions=np.array([self._positions[name] for name in negatives]),
            positive_scores=None if scores is None else scores[:, :1],
            negative_scores=None if scores is None else scores[:, 1 : len(names)],
        )
