"""Scored tables (Owl, LightOn, PyLate): queries, documents and scores, joined by id."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, list_lengths, to_matrix
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.columns import ValueType, ValueTypes
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import ABSENT, Candidates
from f2llm_pipeline.sources.layouts.base import Layout, MeanRow
from f2llm_pipeline.sources.names import table_name
from f2llm_pipeline.sources.text_store import TextStore
from f2llm_pipeline.sources.values import (
    in_evaluation_split,
    require_ids,
    score_matrix,
    without_owl_gaps,
)

# A table's role shows in the first of these columns that it has.
ROLES = {"document_ids": "scores", "document_id": "documents", "query_id": "queries"}


@dataclass(frozen=True)
class Scored(Layout):
    title = "scored tables"
    identifying_columns = ("document_ids", "document_id")

    queries: TextStore
    documents: TextStore

    @property
    def name(self) -> str:
        return table_name(self.table.file.path)

    @property
    def is_scored(self) -> bool:
        return True

    @property
    def has_query_ids(self) -> bool:
        return True

    @property
    def has_language(self) -> bool:
        """Owl's layout, with its `scores_<language>` folders, is the one where -1 is no score."""
        parts = PurePosixPath(self.table.file.path).parts
        return any(part.startswith("scores_") for part in parts)

    @property
    def text_stores(self) -> tuple[TextStore, ...]:
        return self.queries, self.documents

    @property
    def query_column(self) -> tuple[Table, str]:
        table = self.queries.first_table
        return table, table.column("query", "text")

    def mean_row(self) -> MeanRow:
        index = self.table.index
        # A list stored as text counts as one value, so allow for the usual 32.
        passages = index.column_values["document_ids"] / index.rows
        query, passage = (store.bytes / store.rows for store in self.text_stores)
        return MeanRow(query, passage, passages if passages > 1 else 32)

    def value_types(self, most_negatives: int | None) -> ValueTypes:
        value_types = {
            "query_id": ValueType.ID,
            "document_ids": ValueType.IDS,
            "scores": ValueType.SCORES,
        }
        value_types |= {"split": ValueType.TEXT} if self.table.holds("split") else {}
        return {self.table.column(name): kind for name, kind in value_types.items()}

    def candidates(self, rows: Array, columns: Columns) -> Candidates:
        queries, documents = self.queries.open(), self.documents.open()
        query_ids = require_ids(self.table, rows, columns["query_id"], "query_id")
        asked = self._require(self.queries, queries.find(query_ids), query_ids, rows)
        lengths = list_lengths(columns["document_ids"])
        ids = columns["document_ids"].flatten()
        found = self._require(self.documents, documents.find(ids), ids, np.repeat(rows, lengths))
        indices = to_matrix(found, lengths, ABSENT)
        scores = score_matrix(self.table, rows, columns["scores"], lengths, "scores")
        labels = {"query_id": query_ids}
        if self.has_language:
            scores = without_owl_gaps(scores)
            labels["language"] = pa.repeat(pa.scalar(self.name, TEXT), len(rows))
        return Candidates(
            rows,
            queries.passages.text.take(asked),
            documents.passages,
            positives=indices[:, :1],
            negatives=indices[:, 1:],
            positive_scores=scores[:, :1],
            negative_scores=scores[:, 1:],
            in_evaluation_split=queries.in_evaluation_split[asked]
            | in_evaluation_split(columns.get("split"), len(rows)),
            labels=labels,
        )

    def _require(self, store: TextStore, found: Array, ids: pa.Array, rows: Array) -> Array:
        if (missing := np.flatnonzero(found < 0)).size:
            raise self.table.error(
                rows[missing[0]],
                f"the {store.role}_id {ids[missing[0]].as_py()!r} is missing from "
                f"{store.description}. Use tables of one revision, with all of their files",
            )
        return found


def join_tables(tables: Sequence[Table], options: ReadOptions, cache: Cache) -> list[Layout]:
    """A layout for each file of scores, with the queries and documents of the same name."""
    by_name: dict[str, dict[str, list[Table]]] = defaultdict(lambda: defaultdict(list))
    for table in tables:
        by_name[table_name(table.file.path)][ROLES[table.column(*ROLES)]].append(table)
    layouts: list[Layout] = []
    for name, roles in by_name.items():
        if missing := [role for role in ROLES.values() if role not in roles]:
            found = next(iter(roles.values()))[0].file.path
            raise F2LLMError(
                f"{name!r} ({found}) has no table of {' or of '.join(missing)}. Scored sources "
                "need all three: add the files, or exclude that name."
            )
        # A query is stripped later, once its instruction has told its task.
        queries = TextStore(roles["queries"], "query", replace(options, instruction="keep"), cache)
        documents = TextStore(roles["documents"], "document", options, cache)
        for store in (queries, documents):
            for table in store.tables:
                table.column(store.role, "text")
        layouts += [Scored(table, options, queries, documents) for table in roles["scores"]]
    return sorted(layouts, key=lambda layout: layout.table.file.path)
