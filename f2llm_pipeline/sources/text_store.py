"""A table of texts by id, as a memory-mapped Arrow copy that all workers share."""

import pickle
import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, cut_by_weight
from f2llm_pipeline.base.cache import Cache, digest
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hashing import id_hash
from f2llm_pipeline.executors import Task
from f2llm_pipeline.formats.tables import Table, bytes_of
from f2llm_pipeline.formats.values import ValueType
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import Passages
from f2llm_pipeline.sources.column_files import (
    ColumnWriter,
    add_passages,
    mapped_numbers,
    mapped_passages,
    mapped_texts,
)
from f2llm_pipeline.sources.values import in_evaluation_split, require_ids

_ID_BATCH = 1 << 16
_PIECE_BYTES = 32 << 20


@dataclass(frozen=True)
class OpenTextStore:
    passages: Passages
    in_evaluation_split: Array
    salt: int
    hashes: Array  # of the ids, sorted
    order: Array  # the row of each hash
    starts: Array  # where the hashes with each value of the leading bits start

    def find(self, ids: pa.Array) -> Array:
        """The row of each id, or -1."""
        hashes = id_hash(ids, self.salt)
        places = self.starts[_leading_bits(hashes, len(self.hashes))]
        behind = np.flatnonzero(self.hashes[places] < hashes)
        while len(behind := behind[places[behind] < len(self.hashes) - 1]):
            places[behind] += 1
            behind = behind[self.hashes[places[behind]] < hashes[behind]]
        return np.where(self.hashes[places] == hashes, self.order[places], -1)


def _leading_bits(hashes: Array, rows: int) -> Array:
    """Enough bits that few of a store's hashes share them."""
    return np.asarray(hashes >> np.uint64(64 - rows.bit_length())).view(np.int64)


@lru_cache(maxsize=20)  # two tables for each of the ten shards that `.shuffle()` opens
def _open(folder: Path, stamp: str) -> OpenTextStore:
    return OpenTextStore(
        mapped_passages(folder),
        mapped_numbers(folder / "in_evaluation_split", np.bool_),
        int((folder / "salt").read_text()),
        mapped_numbers(folder / "hashes", np.uint64),
        mapped_numbers(folder / "order", np.int64),
        mapped_numbers(folder / "starts", np.int64),
    )


def _add(writer: ColumnWriter, ids: pa.Array, passages: Passages, held_out: Array) -> None:
    writer.add_texts("id", ids)
    add_passages(writer, passages)
    writer.add_numbers("in_evaluation_split", held_out)


@dataclass(frozen=True)
class TextTable:
    table: Table
    role: str  # "query" or "document"
    id: str
    text: str


@dataclass(frozen=True)
class _Piece:
    """Some groups of one table, and where they wait if they are decoded ahead."""

    part: TextTable
    groups: range
    folder: Path

    @property
    def rows(self) -> int:
        return len(self.part.table.rows_of(self.groups))

    @property
    def bytes(self) -> int:
        return bytes_of(self.part.table.index.group_bytes, self.groups)


class TextStore:
    """The tables of queries, or of documents, that a file of ids points into."""

    def __init__(self, parts: Sequence[TextTable], options: ReadOptions, cache: Cache) -> None:
        tables, self._first, self.cache = [part.table for part in parts], parts[0], cache
        self.role = parts[0].role
        # A query is stripped later, once its instruction has told its task.
        self._options = options if self.role == "document" else ReadOptions()
        self.rows = sum(table.index.rows for table in tables)
        self.bytes = sum(sum(table.index.group_bytes) for table in tables)
        others = f" (and {len(tables) - 1} more)" if len(tables) > 1 else ""
        self.description = tables[0].file.path + others
        # Tevatron's own ids are docids. Other tables number from 0, and so would collide.
        self.keeps_ids = parts[0].id == "docid"
        self.has_titles = any(table.holds("title") for table in tables)
        files = [table.file.fingerprint for table in tables]
        self._content = digest(self.role, self._options.instruction, files)
        # Every task carries the store but few need its tables, which may be thousands.
        self._packed_parts = zlib.compress(pickle.dumps(parts))

    def _parts(self) -> Sequence[TextTable]:
        parts: Sequence[TextTable] = pickle.loads(zlib.decompress(self._packed_parts))
        return parts

    @property
    def tables(self) -> list[Table]:
        return [part.table for part in self._parts()]

    def first_texts(self) -> list[str]:
        return self._first.table.first_values(self._first.text)

    @property
    def key(self) -> str:
        """Equal for copies of the same tables."""
        return digest(self._content, self.keeps_ids)

    @property
    def _folder(self) -> Path:
        return self.cache.path("text_stores", self.key)

    @property
    def is_ready(self) -> bool:
        return self.cache.folder_stamp(self._folder) is not None

    def prepare(self) -> str:
        return self.cache.make_folder(self._folder, self._fill)

    def open(self) -> OpenTextStore:
        return _open(self._folder, self.prepare())

    def tasks_ahead(self) -> list[Task[str]]:
        """Decode the pieces apart, for a store that would keep one worker busy for too long."""
        pieces = (piece for piece in self._pieces() if piece.rows)
        return [Task(partial(self._decode_ahead, each), each.rows, each.bytes) for each in pieces]

    def _pieces(self) -> Iterator[_Piece]:
        for number, part in enumerate(self._parts()):
            for groups in cut_by_weight(np.array(part.table.index.group_bytes), _PIECE_BYTES):
                folder = self.cache.path("text_stores", self.key, number, groups.start)
                yield _Piece(part, groups, folder)

    def _decode_ahead(self, piece: _Piece) -> str:
        def fill() -> None:
            with ColumnWriter(piece.folder) as writer:
                self._decode(piece, writer)

        return self.cache.make_folder(piece.folder, fill)

    def _fill(self) -> None:
        with ColumnWriter(self._folder) as writer:
            for piece in self._pieces():
                if self.cache.folder_stamp(piece.folder):
                    held_out = mapped_numbers(piece.folder / "in_evaluation_split", np.bool_)
                    ids = mapped_texts(piece.folder / "id")
                    _add(writer, ids, mapped_passages(piece.folder), held_out)
                    shutil.rmtree(piece.folder)
                else:
                    self._decode(piece, writer)
        (self._folder / "salt").write_text(str(self._index()))

    def _decode(self, piece: _Piece, writer: ColumnWriter) -> None:
        part = piece.part
        names = [part.id, part.text, *filter(part.table.holds, ("split", "title"))]
        for rows, columns in part.table.read(dict.fromkeys(names, ValueType.TEXT), piece.groups):
            ids = require_ids(part.table, rows, columns[part.id], part.id)
            held_out = in_evaluation_split(columns.get("split"), len(rows))
            _add(writer, ids, self._passages(part, ids, columns), held_out)

    def _passages(self, part: TextTable, ids: pa.Array, columns: Columns) -> Passages:
        title = columns.get("title", pa.nulls(len(ids), TEXT)) if self.has_titles else None
        own = ids if self.keeps_ids else None
        passages = Passages.of(columns[part.text].fill_null(""), self._options, own, title)
        return (
            replace(passages, docid=passages.named_ids()) if self.role == "document" else passages
        )

    def _index(self) -> int:
        """Sort the ids by hash. Returns the salt under which no two different ids collide."""
        ids = mapped_texts(self._folder / "id")
        for salt in count():
            firsts = range(0, len(ids), _ID_BATCH)
            hashes = np.concatenate([id_hash(ids.slice(at, _ID_BATCH), salt) for at in firsts])
            order = np.argsort(hashes)
            hashes = hashes[order]
            twins = np.flatnonzero(hashes[1:] == hashes[:-1])
            if not len(twins):
                break
            if (first := ids[order[twins[0]]]) == ids[order[twins[0] + 1]]:
                raise F2LLMError(
                    f"{self.description}: the {self.role}_id {first.as_py()!r} is repeated. "
                    "Give each row an id of its own."
                )
        values_of_bits = np.arange(1 << len(ids).bit_length())
        starts = np.searchsorted(_leading_bits(hashes, len(ids)), values_of_bits)
        starts = starts.clip(max=len(ids) - 1)
        for name, values in (("hashes", hashes), ("order", order), ("starts", starts)):
            values.tofile(self._folder / name)
        return salt
