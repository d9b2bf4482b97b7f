"""A teacher's input, copied once into the cache: each row, and each distinct passage once."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, ranges_of
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hashing import derive, hash64, hash128
from f2llm_pipeline.formats.base import BATCH_ROWS
from f2llm_pipeline.rows.counts import count_fates, drops_of, in_words
from f2llm_pipeline.rows.instructions import strip_instructions
from f2llm_pipeline.schemas.passages import join_titles
from f2llm_pipeline.sources.column_files import ColumnWriter, mapped_numbers, mapped_texts
from f2llm_pipeline.teacher.numbering import Numbering
from f2llm_pipeline.teacher.reading import Mentions, Reading

ROW_LABELS = ("source", "task_type", "prompt")


@dataclass(frozen=True)
class Inputs:
    """Rows mention documents. Documents that the teacher cannot tell apart share one text."""

    folder: Path
    strips: bool

    def column(self, name: str) -> Any:
        """Of rows: query_id, query and their labels. Of documents: document_id, title, text."""
        return mapped_texts(self.folder / name)

    def numbering(self, name: str) -> Numbering:
        """documents and pairs number the mentions, texts the documents, and queries the rows."""
        return Numbering.open(self.folder, name)

    @property
    def spans(self) -> Array:
        """For each row: its first mention, and its numbers of positives and negatives."""
        return mapped_numbers(self.folder / "spans", np.int64).reshape(-1, 3)

    @cached_property
    def counts(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "counts").read_text()))

    def seen_queries(self, rows: Array) -> pa.Array:
        queries = self.column("query").take(rows)
        return strip_instructions(queries) if self.strips else queries

    def seen_documents(self, documents: Array) -> pa.Array:
        title, text = (self.column(name).take(documents) for name in ("title", "text"))
        return join_titles(title, strip_instructions(text) if self.strips else text)

    def row_of(self, mentions: Array) -> Array:
        return np.asarray(np.searchsorted(self.spans[:, 0], mentions, "right") - 1)

    def barred_texts(self, rows: Array) -> tuple[Array, Array]:
        """Places in `rows`, each with a text that is a positive of its query, or the query."""
        queries = _bare(self.column("query").take(rows))
        places, positives = _look_up(self.folder / "positives_by_query", queries)
        places = np.concatenate([places, np.arange(len(rows))])
        found, texts = _look_up(self.folder / "texts_by_key", np.concatenate([positives, queries]))
        return places[found], texts.astype(np.int64)


def _bare(texts: pa.Array) -> Array:
    return hash64(strip_instructions(texts))


def _keys_of(title: pa.Array | None, text: pa.Array, owners: Array) -> Array:
    """A passage is known with its title and without. Each of its keys comes beside its owner."""
    keyed = [np.column_stack([_bare(text), owners.astype(np.uint64)])]
    if title is not None and (titled := np.flatnonzero(pc.binary_length(title.fill_null("")))).size:
        whole = _bare(join_titles(title.take(titled), text.take(titled)))
        keyed.append(np.column_stack([whole, owners[titled].astype(np.uint64)]))
    return np.concatenate(keyed)


def _sort_pairs(path: Path) -> None:
    """Rewrite pairs of words as all the sorted first words, and then their second words."""
    pairs = np.fromfile(path, np.uint64).reshape(-1, 2)
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    pairs[np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1))].T.tofile(path)


def _look_up(path: Path, wanted: Array) -> tuple[Array, Array]:
    keys, values = mapped_numbers(path, np.uint64).reshape(2, -1)
    low, high = (np.searchsorted(keys, wanted, side) for side in ("left", "right"))
    return np.repeat(np.arange(len(wanted)), high - low), values[ranges_of(low, high - low)]


def _blocks(count: int) -> Iterator[Array]:
    return (np.arange(at, min(at + BATCH_ROWS, count)) for at in range(0, count, BATCH_ROWS))


class InputCopier:
    """Reads the source twice: first to find the distinct passages, and then to copy those."""

    def __init__(self, reading: Reading, inputs: Inputs, pairs: bool) -> None:
        self._reading, self._inputs, self._pairs = reading, inputs, pairs
        self._folder = inputs.folder
        self._mentions = 0
        self._fates = Counter(reading.source.dropped)
        del self._fates["merged"]  # each positive of a merged row gets a row again

    def copy(self) -> None:
        reading, inputs = self._reading, self._inputs
        with ColumnWriter(self._folder) as writer:
            for mentions in reading.corpus_mentions():
                self._note(writer, mentions)
            corpus_mentions = self._mentions
            for mentions in reading.row_mentions():
                self._note(writer, mentions)
        self._refuse_nothing(corpus_mentions)
        documents = Numbering.make(self._folder, "documents")
        self._copy_documents(documents.firsts)
        texts = self._number("texts", len(documents.firsts), inputs.seen_documents)
        queries = self._number("queries", len(inputs.spans), inputs.seen_queries)
        searched = len(texts.firsts)
        if reading.corpus:  # it was met first, so its texts have the lowest numbers
            in_corpus = np.searchsorted(documents.firsts, corpus_mentions)
            searched = int(np.searchsorted(texts.firsts, in_corpus))
        if reading.mines:
            self._index_texts(texts, searched)
        if self._pairs:
            self._number_pairs(queries, documents, texts)
        counts = {
            "dropped": drops_of(self._fates),
            "searched": searched,
            "renamed_ids": sum(map(self._make_unique, ("query_id", "document_id"))),
        }
        (self._folder / "counts").write_text(json.dumps(counts))

    def _note(self, writer: ColumnWriter, mentions: Mentions) -> None:
        self._fates += count_fates(mentions.fates)
        writer.add_numbers("spans", mentions.spans + np.array([self._mentions, 0, 0]))
        for name, texts in mentions.rows.items():
            writer.add_texts(f"given_{name}" if name == "query_id" else name, texts)
        for passages in mentions.passages(np.arange(len(mentions.indices))):
            keys = hash128(passages.text)
            for part in (passages.docid, passages.title):
                keys = derive(keys, hash64(part)[:, None])
            writer.add_numbers("documents.keys", keys)
        if mentions.judged:
            queries, positives = mentions.judged
            pairs = _keys_of(positives.title, positives.text, _bare(queries))
            writer.add_numbers("positives_by_query", pairs[:, ::-1])
        self._mentions += len(mentions.indices)

    def _refuse_nothing(self, corpus_mentions: int) -> None:
        if not self._fates["train"]:
            reasons = in_words(self._fates)
            raise F2LLMError(f"The source has no usable rows ({reasons}). Check its data.")
        if self._reading.corpus and not corpus_mentions:
            raise F2LLMError("Every document of the corpus is empty or held out. Give another.")

    def _copy_documents(self, firsts: Array) -> None:
        start = 0
        with ColumnWriter(self._folder) as writer:
            for mentions in chain(self._reading.corpus_mentions(), self._reading.row_mentions()):
                low, high = np.searchsorted(firsts, [start, start + len(mentions.indices)])
                for passages in mentions.passages(firsts[low:high] - start):
                    writer.add_texts("given_document_id", passages.docid)
                    writer.add_texts("title", passages.title)
                    writer.add_texts("text", passages.text)
                start += len(mentions.indices)

    def _number(self, name: str, count: int, texts_at: Any) -> Numbering:
        with ColumnWriter(self._folder) as writer:
            for block in _blocks(count):
                writer.add_numbers(f"{name}.keys", hash128(texts_at(block)))
        return Numbering.make(self._folder, name)

    def _index_texts(self, texts: Numbering, searched: int) -> None:
        title, text = map(self._inputs.column, ("title", "text"))
        with ColumnWriter(self._folder) as writer:
            for block in _blocks(len(text)):
                block = block[texts.numbers[block] < searched]
                keyed = _keys_of(title.take(block), text.take(block), texts.numbers[block])
                writer.add_numbers("texts_by_key", keyed)
        for name in ("texts_by_key", "positives_by_query"):
            _sort_pairs(self._folder / name)

    def _number_pairs(self, queries: Numbering, documents: Numbering, texts: Numbering) -> None:
        with ColumnWriter(self._folder) as writer:
            for block in _blocks(self._mentions):
                asked = queries.keys[self._inputs.row_of(block)]
                writer.add_numbers(
                    "pairs.keys", derive(asked, texts.keys[documents.numbers[block]])
                )
        Numbering.make(self._folder, "pairs")

    def _make_unique(self, name: str) -> int:
        """An id that already names something else gets its position too. Returns how many do."""
        given = self._inputs.column(f"given_{name}")
        ids = self._number(name, len(given), given.take)
        with ColumnWriter(self._folder) as writer:
            for block in _blocks(len(given)):
                own, place = given.take(block), pa.array(block).cast(TEXT)
                longer = pc.binary_join_element_wise(own, place, pa.scalar(":", TEXT))
                is_first = ids.firsts[ids.numbers[block]] == block
                writer.add_texts(name, pc.if_else(is_first, own, longer))
        return len(given) - len(ids.firsts)
