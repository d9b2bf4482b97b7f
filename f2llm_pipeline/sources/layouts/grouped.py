"""The rows of each query merged into one. They are gathered once, into the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, between, ranges_of, to_matrix
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hashing import derive, hash64, hash128
from f2llm_pipeline.executors import Task, progress
from f2llm_pipeline.formats.base import BATCH_ROWS
from f2llm_pipeline.formats.tables import MAX_CELLS, rows_of
from f2llm_pipeline.recipe.options import MAX_PASSAGES, ReadOptions
from f2llm_pipeline.rows.candidates import ABSENT, Candidates, Passages
from f2llm_pipeline.rows.instructions import strip_instructions
from f2llm_pipeline.rows.queries import distinct, is_among, query_digests
from f2llm_pipeline.sources.column_files import (
    ColumnWriter,
    add_passages,
    mapped_numbers,
    mapped_passages,
    mapped_texts,
)
from f2llm_pipeline.sources.layouts.base import Layout, MeanRow
from f2llm_pipeline.sources.values import in_evaluation_split

_GROUP_ROWS = 4096
_HELD_OUT = "test"


@dataclass(frozen=True)
class GroupedPart:
    layout: Layout
    first_id: int


class GroupedLayout(Layout):
    """A merged row stands where its query first did, and takes that row's labels."""

    def __init__(
        self,
        parts: Sequence[GroupedPart],
        held_out: Sequence[Layout],
        by_positive: bool,
        options: ReadOptions,
        cache: Cache,
    ) -> None:
        self._parts, self._held_out, self._by_positive = parts, held_out, by_positive
        self._options, self._cache = options, cache
        layouts = [part.layout for part in parts]
        self.title, self.path = layouts[0].title, layouts[0].path
        self.tables = [table for layout in layouts for table in layout.tables]
        self.stores = list({s.key: s for layout in layouts for s in layout.stores}.values())
        # Passages that all lie in one store are pointed at rather than copied.
        documents = [store for store in self.stores if store.role == "document"]
        in_one_store = len(documents) == 1 and all(layout.stores for layout in layouts)
        self._documents = documents[0] if in_one_store else None
        self.labels = frozenset().union(*(layout.labels for layout in layouts))
        self.passage_parts = set().union(*(layout.passage_parts for layout in layouts))
        self.has_scores = any(layout.has_scores for layout in layouts)
        self.always_scored = all(layout.always_scored for layout in layouts)
        inputs = [[part.layout.fingerprint, part.first_id] for part in parts]
        self._folder = cache.path("groups", inputs, [e.fingerprint for e in held_out], by_positive)

    @property
    def fingerprint(self) -> object:
        return [self._folder.name, self.has_scores]

    def leave_scores_out(self) -> None:
        self.has_scores = False

    def task(self) -> Task[object]:
        layouts = [part.layout for part in self._parts]
        rows, size = sum(e.rows for e in layouts), sum(sum(e.group_bytes) for e in layouts)
        return Task(self._prepare, rows, size)

    def _prepare(self) -> Path:
        self._cache.make_folder(self._folder, self._gather)
        return self._folder

    def measure(self) -> None:
        """Once `task` has run: learn how many rows there are."""
        counts = self._counts(folder := self._prepare())
        self.group_rows = np.diff([*range(0, len(counts), _GROUP_ROWS), len(counts)]).tolist()
        self.has_negatives = bool(counts[:, 1].any())
        query, passage = mapped_texts(folder / "query"), self._passages(folder).text
        self._mean_row = MeanRow(
            query.nbytes / len(query),
            passage.nbytes / max(1, len(passage)),
            counts.sum() / len(counts),
        )
        row_bytes = (
            self._mean_row.query_bytes + self._mean_row.passage_bytes * self._mean_row.passages
        )
        self.group_bytes = [int(rows * row_bytes) for rows in self.group_rows]

    def mean_row(self) -> MeanRow:
        return self._mean_row

    def first_queries(self) -> list[str]:
        return self._parts[0].layout.first_queries()

    def _passages(self, folder: Path) -> Passages:
        return self._documents.open().passages if self._documents else mapped_passages(folder)

    @staticmethod
    def _counts(folder: Path) -> Array:
        """Each merged row's number of positives and of negatives."""
        return mapped_numbers(folder / "counts", np.int64).reshape(-1, 2)

    def _label_columns(self, folder: Path, firsts: Array) -> Columns:
        labels = {
            n: mapped_texts(folder / n).take(firsts) for n in {*self.labels, "query_id", "split"}
        }
        return {
            name: pc.if_else(pc.equal(v, ""), None, v) if name != "query_id" else v
            for name, v in labels.items()
        }

    def read_labels(self, groups: range) -> Iterator[Columns]:
        for batch in self.read(groups, None, None):
            labels = dict(batch.labels)
            if "query_id" not in self.labels:
                del labels["query_id"]
            if batch.positive_scores is not None and not self.always_scored:
                scores = np.hstack([batch.positive_scores, cast(Array, batch.negative_scores)])
                labels["unscored"] = pa.array(~np.isfinite(scores).any(axis=1))
            yield labels

    def read(
        self, groups: range, wanted: Array | None, most_negatives: int | None
    ) -> Iterator[Candidates]:
        folder, span = self._prepare(), rows_of(self.group_rows, groups)
        passages, queries, counts = (
            self._passages(folder),
            mapped_texts(folder / "query"),
            self._counts(folder),
        )
        firsts, starts, order = (
            mapped_numbers(folder / n, np.int64) for n in ("firsts", "starts", "order")
        )
        scores, leaked = (
            mapped_numbers(folder / "scores", np.float64),
            mapped_numbers(folder / "leaked", bool),
        )
        places = mapped_numbers(folder / "places", np.int64) if self._documents else None
        every = (
            np.arange(span.start, span.stop)
            if wanted is None
            else between(wanted, span.start, span.stop)
        )
        step = max(1, min(BATCH_ROWS, MAX_CELLS // counts[every].sum(axis=1).max(initial=1)))
        for rows in (every[start : start + step] for start in range(0, len(every), step)):
            sides = []
            for first, count in (
                (starts[rows], counts[rows, 0]),
                (starts[rows] + counts[rows, 0], counts[rows, 1]),
            ):
                indices = order[ranges_of(first, count)]
                pooled = indices if places is None else places[indices]
                sides.append(
                    (to_matrix(pooled, count, ABSENT), to_matrix(scores[indices], count, np.nan))
                )
            (positives, above), (negatives, below) = sides
            labels = self._label_columns(folder, firsts[rows])
            labels["split"] = pc.if_else(leaked[rows], pa.scalar(_HELD_OUT, TEXT), labels["split"])
            progress.report(len(rows))
            yield Candidates(
                rows,
                queries.take(firsts[rows]),
                passages,
                positives,
                negatives,
                positive_scores=above if self.has_scores else None,
                negative_scores=below if self.has_scores else None,
                labels=labels,
            )

    def _gather(self) -> None:
        with ColumnWriter(self._folder) as writer:
            rows = 0
            for part in self._parts:
                for batch in part.layout.read(range(len(part.layout.group_rows)), None, None):
                    self._add_rows(writer, part, batch)
                    self._add_passages(writer, batch, rows)
                    rows += len(batch.rows)
        with ColumnWriter(self._folder) as writer:
            self._merge(writer)
        for name in ("keys", "slots", "hashes"):
            (self._folder / name).unlink()

    def _add_rows(self, writer: ColumnWriter, part: GroupedPart, batch: Candidates) -> None:
        count = len(batch.rows)
        labels = {"query_id": pa.array(batch.rows + part.first_id).cast(TEXT), **batch.labels}
        writer.add_texts("query", batch.query)
        for name in {*self.labels, "query_id", "split"}:
            writer.add_texts(name, labels.get(name, pa.nulls(count, TEXT)))
        keys = hash128(strip_instructions(batch.query) if self._options.strips else batch.query)
        apart = [labels[name] for name in ("source", "prompt") if name in labels]
        if self._by_positive:
            apart.append(batch.passages.text.take(batch.positives[:, 0]))
        for texts in apart:
            keys = derive(keys, hash64(texts)[:, None])
        held_out = in_evaluation_split(labels.get("split"), count)
        writer.add_numbers("keys", derive(keys, held_out[:, None]))

    def _add_passages(self, writer: ColumnWriter, batch: Candidates, first_row: int) -> None:
        indices, pool = np.hstack([batch.positives, batch.negatives]), batch.passages
        lines, columns = np.nonzero(indices != ABSENT)
        usable = pool.sketches[indices[lines, columns]] != 0
        lines, columns = lines[usable], columns[usable]
        places = indices[lines, columns]
        if self._documents:
            writer.add_numbers("places", places)
            texts = pool.text.take(places)
        else:
            add_passages(writer, passages := self._with_all_parts(pool.take(places)))
            texts = passages.text
        scores = np.full(len(lines), np.nan)
        if batch.positive_scores is not None and batch.negative_scores is not None:
            scores = np.hstack([batch.positive_scores, batch.negative_scores])[lines, columns]
        writer.add_numbers("scores", scores)
        writer.add_numbers("hashes", hash64(texts))
        # Two slots a row: one for its positives, then one for its negatives.
        writer.add_numbers("slots", 2 * (first_row + lines) + (columns >= batch.positives.shape[1]))

    def _with_all_parts(self, passages: Passages) -> Passages:
        has, title = self.passage_parts, passages.title
        if title is None and "titles" in has:
            title = pa.nulls(len(passages.text), TEXT)
        docid = passages.named_ids() if "docids" in has else None
        return replace(passages, docid=docid, title=title if "titles" in has else None)

    def _merge(self, writer: ColumnWriter) -> None:
        keys = mapped_numbers(self._folder / "keys", "S16")
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        groups = np.argsort(np.argsort(firsts))[groups]  # numbered in order of first appearance
        firsts.sort()
        slots = mapped_numbers(self._folder / "slots", np.int64)
        slots = 2 * groups[slots // 2] + slots % 2
        del groups
        order = _firsts(derive(mapped_numbers(self._folder / "hashes", np.uint64), slots))
        order = order[np.argsort(slots[order], kind="stable")]
        counts = np.bincount(slots[order], minlength=2 * len(firsts))
        if counts.max(initial=0) > MAX_PASSAGES:
            query = mapped_texts(self._folder / "query")[firsts[counts.argmax() // 2]].as_py()
            raise F2LLMError(
                f"{self.path}: the query {query[:60]!r} is over the limit of {MAX_PASSAGES:,} "
                "passages once its rows are merged. Keep only the best."
            )
        writer.add_numbers("firsts", firsts)
        writer.add_numbers("order", order)
        writer.add_numbers("counts", counts)
        writer.add_numbers("starts", (np.cumsum(counts) - counts)[::2])
        writer.add_numbers("leaked", self._leaked(firsts))

    def _leaked(self, firsts: Array) -> Array:
        """Which merged rows have a query that the held-out judgments have too."""
        if not self._held_out:
            return np.zeros(len(firsts), bool)
        batches = (b for e in self._held_out for b in e.read(range(len(e.group_rows)), None, None))
        banned = distinct([query_digests(batch.query.unique()) for batch in batches])
        queries = mapped_texts(self._folder / "query")
        blocks = np.array_split(firsts, 1 + len(firsts) // 50_000)
        return np.concatenate([is_among(query_digests(queries.take(b)), banned) for b in blocks])


def _firsts(values: Array) -> Array:
    """Where each value first occurs, in order."""
    order = np.argsort(values, kind="stable")
    values = values[order]
    firsts = order[np.append(True, values[1:] != values[:-1])[: len(values)]]
    firsts.sort()
    return np.asarray(firsts)
