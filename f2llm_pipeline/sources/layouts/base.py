"""What a layout provides: rows as `Candidates`, with their queries as they are upstream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from f2llm_pipeline.base.arrays import Array, Columns
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.rows.candidates import Candidates
from f2llm_pipeline.sources.text_store import TextStore


@dataclass(frozen=True)
class MeanRow:
    query_bytes: float
    passage_bytes: float
    passages: float


class Layout(ABC):
    title: str
    path: str  # of the file that gives the rows their keys
    tables: Sequence[Table]  # the files of rows
    stores: Sequence[TextStore] = ()  # the tables that they point into
    group_rows: Sequence[int]
    group_bytes: Sequence[int]
    # Which of query_id, prompt, language, source, task_type, type and split the rows have.
    labels: frozenset[str]
    passage_parts: set[str]  # which of docids and titles its passages have
    has_scores: bool
    # Whether a missing score is a hole in scored data, rather than a row that was never scored.
    always_scored = False
    has_negatives: bool
    # How many negatives a row has room for, if each has a column. Reading fewer then saves work.
    negative_columns = 0

    @property
    @abstractmethod
    def fingerprint(self) -> object:
        """All that decides what `read` yields."""

    @abstractmethod
    def read(
        self, groups: range, wanted: Array | None, most_negatives: int | None
    ) -> Iterator[Candidates]:
        """Every row of the groups, or the sorted `wanted`. Later negatives may be left out."""

    @abstractmethod
    def read_labels(self, groups: range) -> Iterator[Columns]:
        """Without the texts: each row's labels, and `unscored` if it could have had scores."""

    @abstractmethod
    def leave_scores_out(self) -> None: ...

    @abstractmethod
    def mean_row(self) -> MeanRow: ...

    @abstractmethod
    def first_queries(self) -> list[str]: ...

    @property
    def has_own_docids(self) -> bool:
        """Rather than MD5s, which are the same in every source."""
        stores = [store for store in self.stores if store.role == "document"]
        if stores:
            return any(store.keeps_ids for store in stores)
        return "docids" in self.passage_parts

    @property
    def is_estimate(self) -> bool:
        return any(table.index.is_estimate for table in self.tables)

    @property
    def rows(self) -> int:
        return sum(self.group_rows)

    def error(self, row: int, problem: str) -> F2LLMError:
        return self.tables[0].error(row, problem)
