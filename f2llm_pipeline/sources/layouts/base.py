"""What a layout must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from f2llm_pipeline.arrays import Array
from f2llm_pipeline.candidates import Candidates
from f2llm_pipeline.sources.columns import Columns, Kind, Kinds
from f2llm_pipeline.sources.layouts.lookup import Lookup
from f2llm_pipeline.sources.names import source_name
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
    def lookups(self) -> tuple[Lookup, ...]:
        return ()
