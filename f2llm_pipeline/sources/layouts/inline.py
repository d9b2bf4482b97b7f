"""Rows that hold their own texts: F2LLM, sentence-transformers, Tevatron, FlagEmbedding and kin."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.formats.values import ValueType, ValueTypes
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.sources.layouts.base import Layout, MeanRow
from f2llm_pipeline.sources.layouts.columns import ColumnBatch
from f2llm_pipeline.sources.roles import Roles
from f2llm_pipeline.sources.text_tables import TextStores
from f2llm_pipeline.sources.values import require_ids, without_owl_gaps

_TITLES = {"positive_passages": "Tevatron", "pos": "FlagEmbedding", "positive_ctxs": "DPR"}


class InlineLayout(Layout):
    def __init__(
        self, table: Table, roles: Roles, options: ReadOptions, stores: TextStores
    ) -> None:
        self.table, self.roles, self.options = table, roles, options
        self.path, self.tables = table.file.path, [table]
        self.group_rows, self.group_bytes = table.index.group_rows, table.index.group_bytes
        self._row_labels = dict(roles.row_labels)
        self.labels = frozenset(self._row_labels) | ({"type"} & {*self._row_labels.values()})
        self.passage_parts = {"docids", "titles"}.intersection(roles.fields_by_role())
        self.has_scores = roles.has_scores
        divided = bool(roles.label or roles.is_ranked)
        self.has_negatives = divided or any(table.holds(each.text) for each in roles.negatives)
        if not any(each.is_list for each in roles.negatives):
            self.negative_columns = len(roles.negatives)
        numbered = all(re.fullmatch(r"negative(_\d+)?", each.text) for each in roles.negatives)
        self._is_numbered = numbered and bool(self.negative_columns)
        positive = roles.positives[0].text.partition(".")[0]
        self.title = _TITLES.get(positive, "sentence-transformers")
        if self._is_numbered and (roles.query, positive) == ("query", "passage"):
            self.title = "F2LLM"

    @staticmethod
    def fits(roles: Roles) -> bool:
        return True

    def leave_scores_out(self) -> None:
        self.roles, self.has_scores = self.roles.without_scores(), False

    @property
    def fingerprint(self) -> object:
        stores = [store.key for store in self.stores]
        return [
            self.table.file.fingerprint,
            repr(self.roles),
            self.options.instruction,
            stores,
            self.is_estimate,
        ]

    def first_queries(self) -> list[str]:
        return self.table.first_values(str(self.roles.query))

    def mean_row(self) -> MeanRow:
        fields, rows = self.table.index.fields, self.rows
        passages = [fields[each.text] for each in self.roles.passages]
        count = max(1, sum(each.values for each in passages))
        query_bytes = fields[self.roles.query].bytes if self.roles.query else 0
        return MeanRow(
            query_bytes / rows, sum(each.bytes for each in passages) / count, count / rows
        )

    def _score_fields(self, roles: Roles) -> list[str]:
        whole = (roles.scores, roles.positive_scores, roles.negative_scores)
        return [name for name in (*whole, *(each.score for each in roles.passages)) if name]

    def _types(self, roles: Roles) -> ValueTypes:
        types = dict.fromkeys(self._row_labels.values(), ValueType.TEXT)
        types |= {roles.query: ValueType.TEXT} if roles.query else {}
        for each in roles.passages:
            many = ValueType.IDS if each.by_id else ValueType.TEXTS
            for name in filter(None, (each.text, each.title, each.docid)):
                types[name] = many if each.is_list else ValueType.TEXT
        numbers = filter(None, (*self._score_fields(roles), roles.label))
        return types | dict.fromkeys(numbers, ValueType.NUMBERS)

    def read(
        self, groups: range, wanted: Array | None, most_negatives: int | None
    ) -> Iterator[Candidates]:
        roles = self.roles
        if self.negative_columns and not (roles.scores or roles.negative_scores):
            roles = replace(roles, negatives=roles.negatives[:most_negatives])
        for rows, columns in self.table.read(self._types(roles), groups, wanted):
            yield self._candidates(ColumnBatch(self.table, rows, columns), roles)

    def read_labels(self, groups: range) -> Iterator[Columns]:
        types = dict.fromkeys(self._row_labels.values(), ValueType.TEXT)
        scores = [] if self.always_scored else self._score_fields(self.roles)
        types |= dict.fromkeys(scores, ValueType.NUMBERS)
        for rows, columns in self.table.read(types, groups):
            labels = self._labels(ColumnBatch(self.table, rows, columns))
            if scores:
                finite = sum(
                    ColumnBatch(self.table, rows, columns).finite_counts(n) for n in scores
                )
                labels["unscored"] = pa.array(finite == 0)
            yield labels

    def _labels(self, batch: ColumnBatch) -> Columns:
        labels = {role: batch.columns[name] for role, name in self._row_labels.items()}
        if "query_id" in labels:
            require_ids(self.table, batch.rows, labels["query_id"], self._row_labels["query_id"])
        return labels | ({"type": labels["task_type"]} if "type" in self.labels else {})

    def _queries(self, batch: ColumnBatch, labels: Columns) -> pa.Array:
        return batch.columns[str(self.roles.query)]

    def _pool(self, batch: ColumnBatch, roles: Roles, indices: Array) -> tuple[Passages, Array]:
        """The passages, and `indices` of the batch's own passages as indices into them."""
        texts = batch.pooled(roles.passages, "text")
        docid, title = (batch.pooled(roles.passages, part) for part in ("docid", "title"))
        return Passages.of(texts, self.options, docid, title), indices

    def _candidates(self, batch: ColumnBatch, roles: Roles) -> Candidates:
        labels, sides = self._labels(batch), batch.sides(roles)
        query, width = self._queries(batch, labels), sides.positive_columns
        passages, indices = self._pool(batch, roles, sides.indices)
        scores = sides.scores
        if scores is not None and "language" in self.labels:
            scores = without_owl_gaps(scores)
        positions = None
        if self._is_numbered and roles.negatives:
            # A lone `negative` is the first; beside numbered ones it needs a key of its own.
            lone = int(self.negative_columns == 1)
            positions = np.array([each.number or lone for each in roles.negatives])
        return Candidates(
            batch.rows,
            query,
            passages,
            positives=indices[:, :width],
            negatives=indices[:, width:],
            positions=positions,
            positive_scores=None if scores is None else scores[:, :width],
            negative_scores=None if scores is None else scores[:, width:],
            labels=labels,
        )
