"""What a layout must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from f2llm_pipeline.base.arrays import Array, Columns
from f2llm_pipeline.formats.columns import ValueType, ValueTypes
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import Candidates
from f2llm_pipeline.sources.names import source_name
from f2llm_pipeline.sources.text_store import TextStore

_PASSAGE_KINDS = (ValueType.TEXT, ValueType.TEXTS, ValueType.PASSAGES)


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
    identifying_columns: ClassVar[tuple[str, ...]]

    table: Table
    options: ReadOptions

    @abstractmethod
    def value_types(self, most_negatives: int | None) -> ValueTypes:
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
        return self.table, next(iter(self.value_types(1)))

    def mean_row(self) -> MeanRow:
        index = self.table.index
        (query, _), *others = self.value_types(None).items()
        passages = [name for name, kind in others if kind in _PASSAGE_KINDS and name != "prompt"]
        count = max(1, sum(index.column_values[name] for name in passages))
        return MeanRow(
            index.column_bytes[query] / index.rows,
            sum(index.column_bytes[name] for name in passages) / count,
            count / index.rows,
        )

    @property
    def text_stores(self) -> tuple[TextStore, ...]:
        return ()
