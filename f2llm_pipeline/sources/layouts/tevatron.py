"""Tevatron rows, with their own ids, titles and positives."""

import numpy as np
import pyarrow as pa

from f2llm_pipeline.arrays import Array, list_lengths, to_matrix
from f2llm_pipeline.candidates import Candidates, Passages
from f2llm_pipeline.sources.columns import Columns, Kind, Kinds
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.layouts.values import (
    as_floats,
    index_matrix,
    require_ids,
    without_owl_gaps,
)

_SIDES = ("positive_passages", "negative_passages")
_LABELS = ("language", "source", "task_type")


class Tevatron(Layout):
    title = "Tevatron"
    telltales = _SIDES

    @property
    def is_scored(self) -> bool:
        return all(self.table.holds(f"{side}.score") for side in _SIDES)

    @property
    def has_query_ids(self) -> bool:
        return self.table.holds("query_id")

    @property
    def has_language(self) -> bool:
        return self.table.holds("language")

    def kinds(self, most_negatives: int | None) -> Kinds:
        kinds = {self.table.column("query"): Kind.TEXT}
        for side in _SIDES:
            kinds[self.table.column(side)] = Kind.PASSAGES
            if self.table.holds(side):
                self.table.column(f"{side}.text")
        return kinds | {name: Kind.ID for name in ("query_id", *_LABELS) if self.table.holds(name)}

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
            Passages.of(text, self.strip, docid, title),
            positives=index_matrix(positives),
            negatives=index_matrix(negatives, first_negative),
            positive_scores=to_matrix(above, positives, np.nan) if self.is_scored else None,
            negative_scores=to_matrix(below, negatives, np.nan) if self.is_scored else None,
            labels=labels,
        )
