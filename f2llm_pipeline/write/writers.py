"""Writing rows to files: the files that one task stages for each output stream."""

import hashlib
import io
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from f2llm_pipeline.base.arrays import row_bytes
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.write.turns import Turn, TurnFile

SHARD_BYTES = 256 << 20
# A streaming reader holds a row group or so of each shard that it has open.
ROW_GROUP_BYTES = 4 << 20
# Rows in blocks of this size stay in the processor's cache from their encoding to their writing.
_JSON_BLOCK_BYTES = 512 << 10
_SHARDS_LEFT = 40


@dataclass
class StagedFile:
    stream: Stream
    name: str  # in the staging folder
    is_spill: bool = False  # it waits to be sorted
    rows: int = 0
    bytes: int = 0
    data_bytes: int = 0  # once decoded
    # Both are taken from the bytes on their way to the disk, so later damage shows.
    xxh3: str = ""
    sha256: str = ""  # only where a manifest will need it


class Digests:
    """Running digests of a part's bytes."""

    def __init__(self, with_sha256: bool) -> None:
        self._xxh3, self._sha256 = xxhash.xxh3_128(), hashlib.sha256() if with_sha256 else None

    def update(self, content: memoryview) -> None:
        self._xxh3.update(content)
        if self._sha256:
            self._sha256.update(content)

    def record_in(self, part: StagedFile) -> None:
        part.xxh3 = self._xxh3.hexdigest()
        part.sha256 = self._sha256.hexdigest() if self._sha256 else ""


class _DigestedFile(io.RawIOBase):
    """Fills in a staged file's size and digests as its bytes pass."""

    def __init__(self, target: Any, file: StagedFile, with_sha256: bool) -> None:
        self._target, self._file, self._digests = target, file, Digests(with_sha256)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.bytes

    def write(self, data: Any) -> int:
        written = int(self._target.write(data))
        self._file.bytes += written
        self._digests.update(memoryview(data)[:written])
        return written

    def close(self) -> None:
        super().close()
        self._target.close()
        self._digests.record_in(self._file)


class FileWriter(ABC):
    # Whether the files of a stream are published as one, end to end.
    joins_files = False

    def __init__(self, folder: Path, stream: Stream) -> None:
        self.folder, self.stream = folder, stream
        self.files: list[StagedFile] = []

    def new_path(self) -> Path:
        # A name of its own, so that a task that is run twice cannot spoil a file.
        self.files.append(StagedFile(self.stream, f"{uuid.uuid4().hex}.part"))
        return self.folder / self.files[-1].name

    def new_file(self, with_sha256: bool = False) -> io.BufferedWriter:
        target = io.FileIO(self.new_path(), "w")
        return io.BufferedWriter(_DigestedFile(target, self.files[-1], with_sha256), 1 << 20)

    @abstractmethod
    def write(self, table: pa.Table) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class JsonlWriter(FileWriter):
    joins_files = True

    def __init__(self, folder: Path, stream: Stream, turn: Turn) -> None:
        super().__init__(folder, stream)
        self._target = TurnFile(self.new_path(), stream, turn)
        self._file = _DigestedFile(self._target, self.files[0], with_sha256=False)

    def write(self, table: pa.Table) -> None:
        size = int(row_bytes(table).sum())
        for batch in table.to_batches(1 + _JSON_BLOCK_BYTES * len(table) // max(1, size)):
            lines = [orjson.dumps(r, option=orjson.OPT_APPEND_NEWLINE) for r in batch.to_pylist()]
            self._file.write(b"".join(lines))
        self.files[0].rows += len(table)
        self.files[0].data_bytes += size

    def close(self) -> None:
        self._target.finish()
        self._file.close()


class ParquetWriter(FileWriter):
    """Cuts row groups by the rows' own sizes, so the bytes do not depend on how rows arrive."""

    def __init__(self, folder: Path, stream: Stream, turn: Turn) -> None:
        super().__init__(folder, stream)
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.Table] = []
        self._seen_bytes = self._written_bytes = 0

    def write(self, table: pa.Table) -> None:
        ends = self._seen_bytes + np.cumsum([0, *row_bytes(table)])
        start = 0
        for stop in (np.flatnonzero(np.diff(ends // ROW_GROUP_BYTES)) + 1).tolist():
            self._held.append(table[start:stop])
            self._write_group(int(ends[stop]))
            start = stop
        if start < len(table):
            self._held.append(table[start:])
        self._seen_bytes = int(ends[-1])

    def _write_group(self, up_to_byte: int) -> None:
        group, self._held = pa.concat_tables(self._held).combine_chunks(), []
        if self._writer is None:
            self._file = self.new_file(with_sha256=True)
            self._writer = pq.ParquetWriter(
                self._file,
                group.schema,
                compression="zstd",
                use_dictionary=False,
                write_statistics=False,
            )
        self._writer.write_table(group)
        part = self.files[-1]
        part.rows += len(group)
        part.data_bytes += up_to_byte - self._written_bytes
        self._written_bytes = up_to_byte
        if self._file.tell() >= SHARD_BYTES:
            self._end_file()

    def _end_file(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
            self._file.close()

    def close(self) -> None:
        if self._held:
            self._write_group(self._seen_bytes)
        self._end_file()


def small_runs(shards: Sequence[StagedFile]) -> list[tuple[StagedFile, ...]]:
    """The neighbours to merge. Enough shards are left for many workers to share."""
    total = sum(shard.bytes for shard in shards)
    small = min(max(total // _SHARDS_LEFT, SHARD_BYTES // 256), SHARD_BYTES // 4)
    runs: list[list[StagedFile]] = [[]]
    for shard in shards:
        held = sum(each.bytes for each in runs[-1])
        if held >= small or shard.bytes >= small:
            runs.append([])
        runs[-1].append(shard)
    return [tuple(run) for run in runs if len(run) > 1]


WRITERS: dict[str, type[ParquetWriter | JsonlWriter]] = {
    "parquet": ParquetWriter,
    "jsonl": JsonlWriter,
}
