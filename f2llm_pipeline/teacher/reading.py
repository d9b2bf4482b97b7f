"""A source as a teacher's input: its usable rows, and every passage that they or a corpus hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, Columns, repeated
from f2llm_pipeline.formats.base import BATCH_ROWS
from f2llm_pipeline.recipe.options import TASKS, NegativeOptions
from f2llm_pipeline.rows.candidates import Candidates, Passages
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.rows.negatives import judge
from f2llm_pipeline.sources.corpus import Corpus
from f2llm_pipeline.sources.row_file import RowFile
from f2llm_pipeline.sources.source import Source

# The passages of these rows may still be negatives for others. Held-out ones may not.
_LENDING = (Fate.UNUSABLE_QUERY, Fate.UNUSABLE_POSITIVE)


@dataclass(frozen=True)
class Mentions:
    """Passages in the order in which they are met, and the rows that they belong to, if any."""

    pool: Passages
    indices: Array
    prefixes: pa.Array | None = None  # for each, what makes its docid unique
    rows: Columns = field(default_factory=dict)
    # For each row: the place of its first mention, and its numbers of positives and negatives.
    spans: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))
    fates: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    # Each query with each of its positives, from dropped rows too.
    judged: tuple[pa.Array, Passages] | None = None

    def passages(self, places: Array) -> Iterator[Passages]:
        """With an id and a title each. A join can make them far larger than their batch."""
        for start in range(0, len(places), BATCH_ROWS):
            own = places[start : start + BATCH_ROWS]
            taken = self.pool.take(self.indices[own])
            if self.prefixes is not None:
                taken = taken.with_ids_under(self.prefixes.take(own))
            title = repeated("", len(own)) if taken.title is None else taken.title.fill_null("")
            yield replace(taken, docid=taken.named_ids(), title=title)


@dataclass(frozen=True)
class Reading:
    source: Source
    corpus: Corpus | None
    mines: bool

    def corpus_mentions(self) -> Iterator[Mentions]:
        """The corpus that was given, or else the source's own tables of documents."""
        if self.corpus:
            yield from (Mentions(p, np.flatnonzero(p.sketches)) for p in self.corpus.read())
            return
        seen = set()
        for file in self.source.files if self.mines else ():
            for store in (each for each in file.layout.stores if each.role == "document"):
                if store.key not in seen:
                    seen.add(store.key)
                    opened = store.open()
                    pool = opened.passages
                    wanted = np.flatnonzero((pool.sketches != 0) & ~opened.in_evaluation_split)
                    for part in np.array_split(wanted, 1 + len(wanted) // BATCH_ROWS):
                        prefixes = file.docid_prefixes(repeated(file.source_name, len(part)))
                        yield Mentions(pool, part, prefixes)

    def row_mentions(self) -> Iterator[Mentions]:
        for file in self.source.files:
            for batch in file.read(range(len(file.layout.group_rows))):
                unscored = replace(batch, positive_scores=None, negative_scores=None)
                yield self._of_rows(file, replace(unscored, verbatim=False))

    def _of_rows(self, file: RowFile, batch: Candidates) -> Mentions:
        choice = judge(batch, NegativeOptions(min_negatives=0), TASKS)
        fates = choice.fates
        if file.split != "train":
            fates[:] = Fate.EVALUATION_SPLIT
        kept = fates == Fate.TRAIN
        is_corpus = self.mines and not (self.corpus or file.layout.stores)
        negatives = choice.negatives & (is_corpus or not self.mines)
        wanted = np.hstack([choice.positives, negatives])
        wanted &= (kept | (np.isin(fates, _LENDING) & is_corpus))[:, None]
        counts, positives = wanted.sum(axis=1), choice.positives.sum(axis=1)
        spans = np.column_stack([np.cumsum(counts) - counts, positives, counts - positives])
        lines = np.nonzero(wanted)[0]
        asking = np.nonzero(choice.positives)[0]
        return Mentions(
            batch.passages,
            np.hstack([batch.positives, batch.negatives])[wanted],
            None if batch.docid_prefixes is None else batch.docid_prefixes.take(lines),
            {
                name: each.filter(kept)
                for name, each in {"query": batch.query, **batch.labels}.items()
            },
            spans[kept],
            fates,
            (batch.query.take(asking), batch.passages.take(batch.positives[choice.positives]))
            if self.mines
            else None,
        )
