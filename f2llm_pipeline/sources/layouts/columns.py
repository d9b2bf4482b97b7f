"""From a batch's columns to matrices of its passages, with a line for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, list_lengths, to_matrix
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.rows.candidates import ABSENT
from f2llm_pipeline.sources import spellings
from f2llm_pipeline.sources.roles import PassageColumn, Roles


@dataclass(frozen=True)
class Sides:
    """Indices into the batch's passages, column after column, padded with `ABSENT`."""

    indices: Array
    positive_columns: int  # the other columns are negatives
    scores: Array | None  # NaN where missing


@dataclass(frozen=True)
class ColumnBatch:
    table: Table
    rows: Array
    columns: Columns

    def _lengths(self, column: PassageColumn) -> Array:
        if column.is_list:
            return list_lengths(self.columns[column.text])
        return np.ones(len(self.rows), np.int64)

    def _aligned(self, name: str, lengths: Array, noun: str) -> pa.Array:
        """One value for each passage. A row whose list is empty gets nulls."""
        counts, values = list_lengths(self.columns[name]), self.columns[name].flatten()
        if (counts == lengths).all():
            return values
        if (unequal := np.flatnonzero((counts != lengths) & (counts > 0))).size:
            at = unequal[0]
            remedy = "Give each one" + ", or add --columns scores= to ignore them" * (
                noun == "scores"
            )
            problem = f"{name!r} has {counts[at]} {noun} for {lengths[at]} passages. {remedy}"
            raise self.table.error(self.rows[at], problem)
        given = np.repeat(counts > 0, lengths)
        return values.take(pa.array(np.cumsum(given) - 1, mask=~given))

    def pooled(self, columns: Sequence[PassageColumn], part: str) -> Any:
        """The text, title or docid of all passages, or None if no column has that part."""
        if not any(getattr(column, part) for column in columns):
            return None
        arrays = []
        for column in columns:
            if (name := getattr(column, part)) is None:
                arrays.append(pa.nulls(self._lengths(column).sum(), TEXT))
            elif column.is_list:
                arrays.append(self._aligned(name, self._lengths(column), f"{part}s"))
            else:
                arrays.append(self.columns[name])
        return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)

    def finite_counts(self, name: str) -> Array:
        scores = self.columns[name]
        finite = np.isfinite(_floats(scores.flatten()))
        return np.bincount(np.asarray(scores.value_parent_indices())[finite], minlength=len(scores))

    def _indices(self, columns: Sequence[PassageColumn], first: int) -> tuple[Array, int]:
        """The matrix of one side, and where the passages of the next side start."""
        count = len(self.rows)
        if not any(column.is_list for column in columns):
            stop = first + len(columns) * count
            matrix = np.arange(first, stop).reshape(-1, count).T
            return matrix if columns else np.full((count, 1), ABSENT), stop
        blocks = []
        for column in columns:
            lengths = self._lengths(column)
            blocks.append(to_matrix(np.arange(first, first + lengths.sum()), lengths, ABSENT))
            first += lengths.sum()
        return blocks[0] if len(blocks) == 1 else _packed_left(np.hstack(blocks)), first

    def _spread(self, name: str, indices: Array, over: Array, noun: str = "scores") -> None:
        """Set the numbers of the passages in `indices`, which the field lists row by row."""
        present = indices != ABSENT
        over[indices[present]] = _floats(self._aligned(name, present.sum(axis=1), noun))

    def _scores(self, roles: Roles, positives: Array, negatives: Array, count: int) -> Array:
        """For each passage, and one more NaN for `ABSENT` to point at."""
        scores, first = np.full(count + 1, np.nan), 0
        for column in roles.passages:
            lengths = self._lengths(column)
            stop = first + lengths.sum()
            if column.score:
                scores[first:stop] = _floats(self._aligned(column.score, lengths, "scores"))
            first = stop
        if roles.scores:
            self._spread(roles.scores, np.hstack([positives, negatives]), scores)
        for name, side in ((roles.positive_scores, positives), (roles.negative_scores, negatives)):
            if name:
                self._spread(name, side, scores)
        return scores

    def _ranked(self, roles: Roles, indices: Array) -> Sides:
        lengths = self._lengths(roles.positives[0])
        scores = None
        if roles.scores:
            scores = to_matrix(
                _floats(self._aligned(roles.scores, lengths, "scores")), lengths, np.nan
            )
        return Sides(indices, 1, scores)

    def sides(self, roles: Roles) -> Sides:
        positives, first_negative = self._indices(roles.positives, 0)
        if roles.is_ranked:
            return self._ranked(roles, positives)
        negatives, count = self._indices(roles.negatives, first_negative)
        scores = self._scores(roles, positives, negatives, count) if roles.has_scores else None
        if roles.label:
            self._spread(roles.label, positives, labels := np.full(count + 1, np.nan), "labels")
            negatives = _packed_left(np.where(labels[positives] <= 0, positives, ABSENT))
            positives = _packed_left(np.where(labels[positives] > 0, positives, ABSENT))
        elif len(roles.negatives) > 1 and roles.negatives[-1].text.startswith(
            spellings.SPARE_NEGATIVES
        ):
            spare = negatives >= count - self._lengths(roles.negatives[-1]).sum()
            has_others = (negatives[:, :1] != ABSENT) & ~spare[:, :1]
            negatives = np.where(spare & has_others, ABSENT, negatives)
        indices = np.hstack([positives, negatives])
        return Sides(indices, positives.shape[1], None if scores is None else scores[indices])


def _floats(numbers: pa.Array) -> Array:
    return np.asarray(numbers.fill_null(np.nan))


def _packed_left(indices: Array) -> Array:
    """So that a passage's position does not depend on how wide its batch is."""
    return np.take_along_axis(indices, np.argsort(indices == ABSENT, axis=1, kind="stable"), axis=1)
