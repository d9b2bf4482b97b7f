"""Rows of ids, joined to tables of texts: Owl, LightOn, PyLate, BEIR and Tevatron's ids."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, repeated
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import ABSENT, Passages
from f2llm_pipeline.sources.layouts.base import MeanRow
from f2llm_pipeline.sources.layouts.columns import ColumnBatch
from f2llm_pipeline.sources.layouts.inline import InlineLayout
from f2llm_pipeline.sources.names import table_name
from f2llm_pipeline.sources.roles import Roles
from f2llm_pipeline.sources.text_store import OpenTextStore, TextStore
from f2llm_pipeline.sources.text_tables import TextStores

# What a list of ids that is stored as text usually holds, for estimates.
_USUAL_CANDIDATES = 32
_TYPICAL_PASSAGES = 8


class MissingTableError(F2LLMError):
    """A file of rows points into a table that is not among those seen."""


class JoinedLayout(InlineLayout):
    def __init__(
        self, table: Table, roles: Roles, options: ReadOptions, stores: TextStores
    ) -> None:
        super().__init__(table, roles, options, stores)
        self._queries_store = None if roles.query else self._require_store(stores, "query")
        self._documents = self._require_store(stores, "document")
        self.stores = [store for store in (self._queries_store, self._documents) if store]
        self.title = (
            "BEIR" if roles.label else "scored tables" if roles.is_ranked else "Tevatron ids"
        )
        self.always_scored = roles.is_ranked
        self.passage_parts = {"docids", *["titles"] * self._documents.has_titles}
        if any(part.startswith("scores_") for part in self.path.split("/")):
            self.labels |= {"language"}
        joined = sum(store.bytes // store.rows for store in self.stores) * _TYPICAL_PASSAGES
        self.group_bytes = [
            size + rows * joined
            for size, rows in zip(self.group_bytes, self.group_rows, strict=True)
        ]

    @staticmethod
    def fits(roles: Roles) -> bool:
        return roles.positives[0].by_id

    def _require_store(self, stores: TextStores, role: str) -> TextStore:
        if store := stores.find(role, self.path):
            return store
        plural = "queries" if role == "query" else "documents"
        raise MissingTableError(
            f"{self.path} names its {plural} by id, but the source has no table of {plural} "
            "for it. Give the folder that holds both as the source, or exclude the file."
        )

    def first_queries(self) -> list[str]:
        return self._queries_store.first_texts() if self._queries_store else super().first_queries()

    def mean_row(self) -> MeanRow:
        own, queries = super().mean_row(), self._queries_store
        return MeanRow(
            queries.bytes / queries.rows if queries else own.query_bytes,
            self._documents.bytes / self._documents.rows,
            own.passages if own.passages > 1 or self.roles.label else _USUAL_CANDIDATES,
        )

    def _labels(self, batch: ColumnBatch) -> Columns:
        labels = super()._labels(batch)
        if "language" in self.labels:
            labels["language"] = repeated(table_name(self.path), len(batch.rows))
        return labels

    def _queries(self, batch: ColumnBatch, labels: Columns) -> pa.Array:
        if self._queries_store is None:
            return super()._queries(batch, labels)
        opened = self._queries_store.open()
        found = self._find(self._queries_store, opened, labels["query_id"], batch.rows.__getitem__)
        if (held_out := opened.in_evaluation_split[found]).any():
            labels["split"] = pc.if_else(
                held_out, pa.scalar("test", TEXT), labels.get("split", pa.scalar(None, TEXT))
            )
        return opened.passages.text.take(found)

    def _pool(self, batch: ColumnBatch, roles: Roles, indices: Array) -> tuple[Passages, Array]:
        def row_of(place: int) -> Any:
            return batch.rows[(indices == place).any(axis=1).argmax()]

        opened = self._documents.open()
        found = self._find(self._documents, opened, batch.pooled(roles.passages, "text"), row_of)
        return opened.passages, np.append(found, ABSENT)[indices]

    def _find(
        self, store: TextStore, opened: OpenTextStore, ids: pa.Array, row_of: Callable[[int], Any]
    ) -> Array:
        found = opened.find(ids)
        if (missing := np.flatnonzero(found < 0)).size:
            raise self.error(
                row_of(int(missing[0])),
                f"the {store.role}_id {ids[missing[0]].as_py()!r} is missing from "
                f"{store.description}. Use tables of one revision, with all of their files",
            )
        return found
