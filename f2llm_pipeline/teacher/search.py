"""Exact search, a block of documents at a time, with the bounds applied as it goes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from f2llm_pipeline.base.arrays import Array, to_matrix
from f2llm_pipeline.rows.candidates import ABSENT
from f2llm_pipeline.teacher.similarity import OnNumPy

_SIGN = np.uint32(1 << 31)


@dataclass(frozen=True)
class Searches:
    """One search for each row. Rows may share a query."""

    queries: Array  # vectors
    query_of: Array  # for each row
    ceilings: Array  # a row keeps only documents that score below its own
    levels: Array  # a column for each count wanted, of the documents that score at least this
    barred_rows: Array
    barred_documents: Array  # each is neither kept nor counted for the row beside it


@dataclass(frozen=True)
class Found:
    documents: Array  # for each row the best first, padded with `ABSENT`
    scores: Array
    counts: Array  # for each of the levels


def search(searches: Searches, documents: Iterable[Array], keep: int, on: OnNumPy) -> Found:
    starts = range(0, len(searches.query_of), on.rows_at_once)
    shortlists = [_Shortlist(searches, slice(at, at + on.rows_at_once), keep, on) for at in starts]
    with on.spreading(len(shortlists)) as each:
        for first, block in _growing(documents, 2 * keep):
            list(each(methodcaller("offer", on.put(block), first), shortlists))
    keys = np.concatenate([shortlist.settle()[:, ::-1] for shortlist in shortlists])
    numbers = np.where(keys != 0, ~keys.astype(np.uint32), np.int64(ABSENT))
    return Found(numbers, _score_of(keys), np.concatenate([each.counts for each in shortlists]))


def _growing(blocks: Iterable[Array], least: int) -> Iterator[tuple[int, Array]]:
    """Never more documents than have been seen, so that few of each block beat the cut-offs."""
    seen = 0
    for block in blocks:
        while len(block):
            piece, block = np.split(block, [max(seen, least)])
            yield seen, piece
            seen += len(piece)


def _as_keys(scores: Array, documents: Array) -> Array:
    """Words that sort as the scores do and, among equal scores, put earlier documents higher."""
    bits = (scores + np.float32(0)).view(np.uint32)  # adding 0 makes -0 equal to it
    rising = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    return np.asarray(rising.astype(np.uint64) << np.uint64(32) | ~documents.astype(np.uint32))


def _score_of(keys: Array) -> Array:
    """0 stands for no document, and scores below all."""
    rising = (keys >> np.uint64(32)).astype(np.uint32)
    scores = np.where(rising & _SIGN, rising ^ _SIGN, ~rising).view(np.float32)
    return np.where(keys != 0, scores, np.float32(-np.inf))


class _Shortlist:
    """The best documents so far for some rows. The worst of a row's is its cut-off."""

    def __init__(self, searches: Searches, rows: slice, keep: int, on: OnNumPy) -> None:
        self._on, query_of = on, searches.query_of[rows]
        distinct, places = np.unique(query_of, return_inverse=True)
        shares_queries = len(distinct) < len(query_of)
        self._queries = on.put(searches.queries[distinct if shares_queries else query_of])
        self._query_of = on.put(places) if shares_queries else None
        self._ceilings = on.put(searches.ceilings[rows, None])
        self._levels = [on.put(level[:, None]) for level in searches.levels[rows].T]
        own = np.flatnonzero(
            (searches.barred_rows >= rows.start) & (searches.barred_rows < rows.stop)
        )
        own = own[np.argsort(searches.barred_documents[own])]
        self._barred_rows = searches.barred_rows[own] - rows.start
        self._barred_documents = searches.barred_documents[own]
        self.counts = np.zeros(searches.levels[rows].shape, np.int64)
        self._best = np.zeros((len(query_of), keep), np.uint64)
        self._cutoffs = on.put(_score_of(self._best[:, :1]))
        self._waiting: list[tuple[Array, Array]] = []

    def offer(self, documents: Array, first: int) -> None:
        on, scores = self._on, self._on.scores(self._queries, documents)
        if self._query_of is not None:
            scores = scores[self._query_of]
        barred = slice(*np.searchsorted(self._barred_documents, [first, first + len(documents)]))
        columns = self._barred_documents[barred] - first
        scores[on.put(self._barred_rows[barred]), on.put(columns)] = -np.inf
        for number, level in enumerate(self._levels):
            self.counts[:, number] += on.get((scores >= level).sum(1))
        passing = scores > self._cutoffs
        passing &= scores < self._ceilings
        places = on.places(passing)
        rows, columns = np.divmod(on.get(places), len(documents))
        self._waiting.append((rows, _as_keys(on.get(scores.reshape(-1)[places]), first + columns)))
        if sum(len(rows) for rows, _ in self._waiting) > self._best.size // 2:
            self.settle()

    def settle(self) -> Array:
        """Merge in the documents that wait. Returns each row's keys, the worst first."""
        if self._waiting:
            rows, keys = map(np.concatenate, zip(*self._waiting, strict=True))
            lengths = np.bincount(rows, minlength=len(self._best))
            waiting = to_matrix(keys[np.argsort(rows.astype(np.uint16), kind="stable")], lengths, 0)
            self._best = np.sort(np.hstack([self._best, waiting]))[:, waiting.shape[1] :].copy()
            self._cutoffs, self._waiting = self._on.put(_score_of(self._best[:, :1])), []
        return self._best
