"""Scored tables (Owl, LightOn, PyLate): queries, documents and scores, joined by id."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from f2llm_pipeline.arrays import TEXT, Array, list_lengths, to_matrix
from f2llm_pipeline.cache import Cache
from f2llm_pipeline.candidates import ABSENT, Candidates
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.sources.columns import Columns, Kind, Kinds
from f2llm_pipeline.sources.layouts.base import Layout, MeanRow
from f2llm_pipeline.sources.layouts.lookup import Lookup
from f2llm_pipeline.sources.layouts.values import (
    in_evaluation_split,
    require_ids,
    score_matrix,
    without_owl_gaps,
)
from f2llm_pipeline.sources.names import table_name
from f2llm_pipeline.sources.tables import Table

# A table's role shows in the first of these columns that it has.
ROLES = {"document_ids": "scores", "document_id": "documents", "query_id": "queries"}


@dataclass(frozen=True)
class Scored(Layout):
    title = "scored tables"
    telltales = ("document_ids", "document_id")

    queries: Lookup
    documents: Lookup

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
    def lookups(self) -> tuple[Lookup, ...]:
        return self.queries, self.documents

    @property
    def query_column(self) -> tuple[Table, str]:
        table = self.queries.first_table
        return table, table.column("query", "text")

    def mean_row(self) -> MeanRow:
        contents = self.table.contents
        # A list stored as text counts as one value, so allow for the usual 32.
        passages = contents.column_values["document_ids"] / contents.rows
        query, passage = (lookup.bytes / lookup.rows for lookup in self.lookups)
        return MeanRow(query, passage, passages if passages > 1 else 32)

    def kinds(self, most_negatives: int | None) -> Kinds:
        kinds = {"query_id": Kind.ID, "document_ids": Kind.IDS, "scores": Kind.SCORES}
        kinds |= {"split": Kind.TEXT} if self.table.holds("split") else {}
        return {self.table.column(name): kind for name, kind in kinds.items()}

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

    def _require(self, lookup: Lookup, found: Array, ids: pa.Array, rows: Array) -> Array:
        if (missing := np.flatnonzero(found < 0)).size:
            raise self.table.error(
                rows[missing[0]],
                f"the {lookup.role}_id {ids[missing[0]].as_py()!r} is missing from "
                f"{lookup.description}. Use tables of one revision, with all of their files",
            )
        return found


def join_tables(tables: Sequence[Table], strip: bool, cache: Cache) -> list[Layout]:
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
        queries = Lookup(roles["queries"], "query", False, cache)
        documents = Lookup(roles["documents"], "document", strip, cache)
        for lookup in (queries, documents):
            for table in lookup.tables:
                table.column(lookup.role, "text")
        layouts += [Scored(table, strip, queries, documents) for table in roles["scores"]]
    return sorted(layouts, key=lambda layout: layout.table.file.path)
