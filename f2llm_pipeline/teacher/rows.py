"""The scored rows: one for each positive, with the negatives that were mined or given."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from f2llm_pipeline.base.arrays import Array, cut_by_weight, ranges_of
from f2llm_pipeline.executors import progress
from f2llm_pipeline.recipe.teacher_options import MiningOptions
from f2llm_pipeline.rows.candidates import ABSENT
from f2llm_pipeline.rows.negatives import threshold_of
from f2llm_pipeline.teacher.devices import Devices
from f2llm_pipeline.teacher.inputs import Inputs
from f2llm_pipeline.teacher.outputs import Outputs
from f2llm_pipeline.teacher.search import Searches, search
from f2llm_pipeline.teacher.similarity import arithmetic, paired

_PAIRS_AT_ONCE = 8192


@dataclass(frozen=True)
class ScoredRows:
    rows: Array  # of the inputs
    lengths: Array
    # Row after row, each with its positive first.
    documents: Array
    scores: Array


@dataclass(frozen=True)
class Scorer:
    """Scores the passages that rows have."""

    inputs: Inputs
    outputs: dict[str, Outputs]
    similarity: str

    @property
    def depth(self) -> int:
        """How many negatives a row should have."""
        return 0

    @property
    def widest(self) -> int:
        """How many documents a row may hold in memory."""
        return 1

    def scores_of(self, rows: Array, mentions: Array) -> Array:
        inputs, outputs = self.inputs, self.outputs
        if "pairs" in outputs:
            return outputs["pairs"].take(inputs.numbering("pairs").numbers[mentions])[:, 0]
        queries = inputs.numbering("queries").numbers[rows]
        texts = inputs.numbering("texts").numbers[inputs.numbering("documents").numbers[mentions]]
        blocks = np.array_split(np.arange(len(rows)), 1 + len(rows) // _PAIRS_AT_ONCE)
        return np.concatenate(
            [
                paired(
                    self.similarity,
                    outputs["queries"].take(queries[b]),
                    outputs["texts"].take(texts[b]),
                )
                for b in blocks
            ]
        )

    def positives_of(self, span: range) -> tuple[Array, Array]:
        """The row and the mention of each positive."""
        first, positives, _ = self.inputs.spans[span.start : span.stop].T
        return np.repeat(np.array(span), positives), ranges_of(first, positives)

    def rows_of(self, span: range) -> Iterator[ScoredRows]:
        every_row, every_positive = self.positives_of(span)
        for run in cut_by_weight(1 + self.inputs.spans[every_row, 2], _PAIRS_AT_ONCE):
            rows = every_row[run.start : run.stop]
            first, positives, negatives = self.inputs.spans[rows].T
            # The mention just before the negatives makes room for the row's positive.
            lengths = 1 + negatives
            mentions = ranges_of(first + positives - 1, lengths)
            mentions[np.cumsum(lengths) - lengths] = every_positive[run.start : run.stop]
            documents = self.inputs.numbering("documents").numbers[mentions]
            progress.report(len(rows))
            yield ScoredRows(
                rows, lengths, documents, self.scores_of(rows.repeat(lengths), mentions)
            )


@dataclass(frozen=True)
class Miner(Scorer):
    """Finds each row's negatives in the corpus."""

    options: MiningOptions
    devices: Devices

    @property
    def depth(self) -> int:
        return self.options.depth

    @property
    def widest(self) -> int:
        return self.options.skip_top + self.options.depth

    def rows_of(self, span: range) -> Iterator[ScoredRows]:
        inputs, options = self.inputs, self.options
        rows, mentions = self.positives_of(span)
        positive_scores = self.scores_of(rows, mentions)
        ceilings = self._ceilings(positive_scores)
        levels = {"over_ceiling": ceilings} if options.skip_top else {}
        if options.max_positive_rank != "off":
            levels["over_positive"] = np.nextafter(positive_scores, np.float32(np.inf))
        queries, query_of = np.unique(
            inputs.numbering("queries").numbers[rows], return_inverse=True
        )
        searches = Searches(
            self.outputs["queries"].take(queries),
            query_of,
            ceilings,
            np.array([*levels.values()], np.float32).reshape(-1, len(rows)).T,
            *inputs.barred_texts(rows),
        )
        on = arithmetic(self.devices.mine(), self.similarity)
        found = search(searches, self._corpus(len(rows)), options.skip_top + options.depth, on)
        counts = dict(zip(levels, found.counts.T, strict=True))

        # The documents over the ceiling take the first ranks, and so are skipped first.
        skipped = np.maximum(options.skip_top - counts.get("over_ceiling", np.zeros_like(rows)), 0)
        columns = skipped[:, None] + np.arange(options.depth)
        texts, scores = (np.take_along_axis(m, columns, 1) for m in (found.documents, found.scores))
        positives = inputs.numbering("documents").numbers[mentions]
        documents = np.column_stack([positives, inputs.numbering("texts").firsts[texts]])
        present = np.column_stack([positives, texts]) != ABSENT
        if "over_positive" in counts:
            present &= counts["over_positive"][:, None] < cast(int, options.max_positive_rank)
        kept = present[:, 0]
        scores = np.column_stack([positive_scores, scores])
        yield ScoredRows(rows[kept], present.sum(axis=1)[kept], documents[present], scores[present])

    def _ceilings(self, positive_scores: Array) -> Array:
        """Rounded up, so that a float32 is below one just if it is below the exact bound."""
        options, exact = self.options, np.full(len(positive_scores), np.inf)
        if options.nv_threshold != "off":
            exact = threshold_of(positive_scores.astype(float), options.nv_threshold)
        if options.max_score != "off":
            exact = exact.clip(max=np.nextafter(options.max_score, np.inf))
        largest = np.finfo(np.float32).max
        rounded = exact.clip(-largest, largest).astype(np.float32)
        return np.where(rounded < exact, np.nextafter(rounded, largest), rounded)

    def _corpus(self, rows: int) -> Iterator[Array]:
        total, seen = self.inputs.counts["searched"], 0
        for block in self.outputs["texts"].first(total):
            yield block
            progress.report((seen + len(block)) * rows // total - seen * rows // total)
            seen += len(block)
