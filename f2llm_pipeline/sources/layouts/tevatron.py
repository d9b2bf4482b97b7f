"""Tevatron rows, with their own ids, titles and positives."""

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns, list_lengths, to_matrix
from f2llm_pipeline.formats.columns import ValueType, ValueTypes
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.values import (
    as_floats,
    index_matrix,
    require_ids,
    without_owl_gaps,
)

_SIDES = ("positive_passages", "negative_passages")
_LABELS = ("language", "source", "task_type")


class Tevatron(Layout):
    title = "Tevatron"
    identifying_columns = _SIDES

    @property
    def is_scored(self) -> bool:
        return all(self.table.holds(f"{side}.score") for side in _SIDES)

    @property
    def has_query_ids(self) -> bool:
        return self.table.holds("query_id")

    @property
    def has_language(self) -> bool:
        return self.table.holds("language")

    def value_types(self, most_negatives: int | None) -> ValueTypes:
        value_types = {self.table.column("query"): ValueType.TEXT}
        for side in _SIDES:
            value_types[self.table.column(side)] = ValueType.PASSAGES
            if self.table.holds(side):
                self.table.column(f"{side}.text")
        return value_types | {
            name: ValueType.ID for name in ("query_id", *_LABELS) if self.table.holds(name)
        }

    def candidates(self, rows: Array, columns: Columns) -> Candidates:
        positives, negatives = (list_lengths(columns[side]) for side in _SIDES)
        passages = pa.concat_arrays([columns[side].flatten() for side in _SIDES])
        docid, title, text, score = passages.flatten()
        labels = {name: columns[name].fill_null("") for name in _LABELS if name in columns}
        if self.has_query_ids:
            labels["query_id"] = require_ids(self.table, rows, columns["query_id"], "query_id")
        first_negative = positives.sum()
        scores = without_owl_gaps(as_floats(score)) if self.has_language else as_floats(score)
        above, below = np.split(scores, [first_negative])
        return Candidates(
            rows,
            columns["query"],
            Passages.of(text, self.options, docid, title),
            positives=index_matrix(positives),
            negatives=index_matrix(negatives, first_negative),
            positive_scores=to_matrix(above, positives, np.nan) if self.is_scored else None,
            negative_scores=to_matrix(below, negatives, np.nan) if self.is_scored else None,
            labels=labels,
        )
