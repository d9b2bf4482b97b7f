"""A table of texts by id, as a memory-mapped Arrow copy that all workers share."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import TEXT, Array, Columns, text_offsets
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hashing import id_hash, md5_hex
from f2llm_pipeline.formats.columns import ValueType
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.candidates import Passages
from f2llm_pipeline.sources.values import in_evaluation_split, require_ids

_ID_BATCH = 1 << 16
_TEXT_COLUMNS = ("id", "text", "docid", "title")


@dataclass(frozen=True)
class OpenTextStore:
    passages: Passages
    in_evaluation_split: Array
    salt: int
    hashes: Array  # of the ids, sorted
    order: Array  # the row of each hash

    def find(self, ids: pa.Array) -> Array:
        """The row of each id, or -1."""
        hashes = id_hash(ids, self.salt)
        rising = np.argsort(hashes)  # searching in order stays in the processor's cache
        places = np.empty(len(ids), np.int64)
        places[rising] = np.searchsorted(self.hashes, hashes[rising])
        np.minimum(places, len(self.hashes) - 1, out=places)
        return np.where(self.hashes[places] == hashes, self.order[places], -1)


def _mapped_texts(path: Path) -> Any:
    offsets = mapped(path.with_suffix(".offsets"))
    rows = offsets.size // 8 - 1
    return pa.Array.from_buffers(TEXT, rows, [None, offsets, mapped(path)]) if rows else None


@lru_cache(maxsize=20)  # two tables for each of the ten shards that `.shuffle()` opens
def _open(folder: Path, stamp: str) -> OpenTextStore:
    text, docid, title = (_mapped_texts(folder / name) for name in ("text", "docid", "title"))
    return OpenTextStore(
        Passages(text, np.frombuffer(mapped(folder / "sketches"), np.uint64), docid, title),
        np.frombuffer(mapped(folder / "in_evaluation_split"), np.bool_),
        int((folder / "salt").read_text()),
        np.frombuffer(mapped(folder / "hashes"), np.uint64),
        np.frombuffer(mapped(folder / "order"), np.int64),
    )


class TextStore:
    """The tables of queries, or of documents, that a file of scores points into."""

    def __init__(
        self, tables: Sequence[Table], role: str, options: ReadOptions, cache: Cache
    ) -> None:
        self.role, self.options, self.cache = role, options, cache  # the role is query or document
        self.first_table = tables[0]
        self.rows = sum(table.index.rows for table in tables)
        self.bytes = sum(sum(table.index.group_bytes) for table in tables)
        others = f" (and {len(tables) - 1} more)" if len(tables) > 1 else ""
        self.description = tables[0].file.path + others
        self._has_titles = any(table.holds("title") for table in tables)
        self._folder = cache.path(
            "text_stores", role, options.instruction, [t.file.fingerprint for t in tables]
        )
        # Every task carries the store but few need its tables, which may be thousands.
        self._packed_tables = zlib.compress(pickle.dumps(tables))

    @property
    def tables(self) -> Sequence[Table]:
        tables: Sequence[Table] = pickle.loads(zlib.decompress(self._packed_tables))
        return tables

    @property
    def key(self) -> str:
        """Equal for copies of the same tables."""
        return self._folder.name

    @property
    def is_ready(self) -> bool:
        return self.cache.folder_stamp(self._folder) is not None

    def prepare(self) -> str:
        return self.cache.make_folder(self._folder, self._fill)

    def open(self) -> OpenTextStore:
        return _open(self._folder, self.prepare())

    def _fill(self) -> None:
        self._copy()
        (self._folder / "salt").write_text(str(self._index()))

    def _copy(self) -> None:
        """Write each column's buffers end to end, so that it maps back as a single array."""
        offset_files = [f"{name}.offsets" for name in _TEXT_COLUMNS]
        with ExitStack() as stack:
            files = {
                name: stack.enter_context((self._folder / name).open("wb"))
                for name in (*_TEXT_COLUMNS, *offset_files, "sketches", "in_evaluation_split")
            }
            for name in offset_files:
                files[name].write(np.zeros(1, np.int64).data)
            for table in self.tables:
                for texts, numbers in self._batches(table):
                    for name, values in numbers.items():
                        files[name].write(values.data)
                    for name, values in texts.items():
                        offsets = text_offsets(values)
                        ends = offsets[1:] - offsets[0] + files[name].tell()
                        files[f"{name}.offsets"].write(ends.data)
                        files[name].write(values.buffers()[2][offsets[0] : offsets[-1]])

    def _batches(self, table: Table) -> Iterator[tuple[Columns, dict[str, Array]]]:
        id_column, text_column = f"{self.role}_id", table.column(self.role, "text")
        value_types = {id_column: ValueType.ID, text_column: ValueType.TEXT}
        value_types |= {name: ValueType.TEXT for name in ("split", "title") if table.holds(name)}
        for rows, columns in table.read(value_types, table.groups):
            ids = require_ids(table, rows, columns[id_column], id_column)
            passages = Passages.of(columns[text_column].fill_null(""), self.options)
            texts = {"id": ids, "text": passages.text}
            if self._has_titles:
                texts["title"] = columns.get("title", pa.nulls(len(rows), TEXT)).fill_null("")
            if self.role == "document":
                texts["docid"] = md5_hex(passages.text)
            held_out = in_evaluation_split(columns.get("split"), len(rows))
            yield texts, {"sketches": passages.sketches, "in_evaluation_split": held_out}

    def _index(self) -> int:
        """Sort the ids by hash. Returns the salt under which no two different ids collide."""
        ids = _mapped_texts(self._folder / "id")
        for salt in count():
            starts = range(0, len(ids), _ID_BATCH)
            hashes = np.concatenate([id_hash(ids.slice(at, _ID_BATCH), salt) for at in starts])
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
        for name, values in (("hashes", hashes), ("order", order)):
            values.tofile(self._folder / name)
        return salt
