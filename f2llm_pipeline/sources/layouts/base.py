"""What a layout must provide, and the pieces that several layouts use."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.arrays import Array, list_lengths, to_mask, to_matrix
from f2llm_pipeline.candidates import ABSENT, Candidates
from f2llm_pipeline.sources.columns import Columns, Kind, Kinds
from f2llm_pipeline.sources.names import EVALUATION_SPLITS, source_name
from f2llm_pipeline.sources.tables import Table

_PASSAGE_KINDS = (Kind.TEXT, Kind.TEXTS, Kind.PASSAGES)


@dataclass(frozen=True)
class MeanRow:
    query_bytes: float
    passage_bytes: float
    passages: float


@dataclass(frozen=True)
class Layout(ABC):
    """One file's rows as `Candidates`, with the queries as they are upstream."""

    title: ClassVar[str]
    # A file with any of these columns is in this layout.
    telltales: ClassVar[tuple[str, ...]]

    table: Table
    strip: bool

    @abstractmethod
    def kinds(self, most_negatives: int | None) -> Kinds:
        """The columns to read, the query first. Raises if one is missing."""

    @property
    @abstractmethod
    def is_scored(self) -> bool: ...

    @abstractmethod
    def candidates(self, rows: Array, columns: Columns) -> Candidates: ...

    @property
    def name(self) -> str:
        return source_name(self.table.file.path)

    @property
    def task(self) -> str | None:
        """The task type of all rows, where the file's name tells it."""
        return None

    @property
    def negative_columns(self) -> int:
        """How many negatives are stored apart, so that reading fewer saves work."""
        return 0

    @property
    def has_query_ids(self) -> bool:
        return False

    @property
    def has_language(self) -> bool:
        return False

    @property
    def query_column(self) -> tuple[Table, str]:
        return self.table, next(iter(self.kinds(1)))

    def mean_row(self) -> MeanRow:
        contents = self.table.contents
        (query, _), *others = self.kinds(None).items()
        passages = [name for name, kind in others if kind in _PASSAGE_KINDS and name != "prompt"]
        count = max(1, sum(contents.column_values[name] for name in passages))
        return MeanRow(
            contents.column_bytes[query] / contents.rows,
            sum(contents.column_bytes[name] for name in passages) / count,
            count / contents.rows,
        )

    @property
    def lookups(self) -> tuple["Joined", ...]:
        return ()


class Joined(ABC):
    """Other tables that a layout's rows point into."""

    tables: tuple[Table, ...]

    @property
    @abstractmethod
    def key(self) -> str:
        """Equal for copies of the same tables."""

    @property
    @abstractmethod
    def is_ready(self) -> bool: ...

    @abstractmethod
    def prepare(self) -> object: ...

    @cached_property
    def rows(self) -> int:
        return sum(table.contents.rows for table in self.tables)

    @cached_property
    def bytes(self) -> int:
        return sum(sum(table.contents.group_bytes) for table in self.tables)


def index_matrix(lengths: Array, first: int = 0) -> Array:
    """Indices into a pool that holds the rows' passages end to end, from `first`."""
    return to_matrix(np.arange(first, first + lengths.sum()), lengths, ABSENT)


def as_floats(scores: pa.Array) -> Array:
    return np.asarray(scores.fill_null(np.nan))


def without_owl_gaps(scores: Array) -> Array:
    """In rows that name their language, as Owl's do, -1 stands for no score."""
    return np.where(scores == -1, np.nan, scores)


def score_matrix(table: Table, rows: Array, scores: pa.Array, lengths: Array, name: str) -> Array:
    """The scores of lists of the given lengths. A row whose list is null has them all missing."""
    counts = list_lengths(scores)
    if (unequal := np.flatnonzero((counts != lengths) & to_mask(scores.is_valid()))).size:
        at = unequal[0]
        problem = (
            f"{name!r} has {counts[at]} scores for {lengths[at]} passages. Give each one score"
        )
        raise table.error(rows[at], problem)
    matrix = np.full((len(rows), lengths.max(initial=1)), np.nan)
    matrix[np.arange(matrix.shape[1]) < counts[:, None]] = as_floats(scores.flatten())
    return matrix


def require_ids(table: Table, rows: Array, ids: pa.Array, name: str) -> pa.Array:
    if ids.null_count:
        raise table.error(rows[to_mask(ids.is_null())][0], f"{name!r} is null. Give the row an id")
    return ids


def in_evaluation_split(splits: pa.Array | None, rows: int) -> Array:
    if splits is None:
        return np.zeros(rows, bool)
    return to_mask(pc.is_in(pc.ascii_lower(splits), pa.array(EVALUATION_SPLITS)))
