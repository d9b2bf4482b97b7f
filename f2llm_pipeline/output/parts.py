"""Writing rows to files: the parts that one task makes of each output stream."""

import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from f2llm_pipeline.arrays import row_bytes
from f2llm_pipeline.cache import file_sha256

SHARD_BYTES = 256 << 20
# A streaming reader holds a row group or so of each shard that it has open.
ROW_GROUP_BYTES = 4 << 20
_JSON_ROWS = 32


@dataclass
class Part:
    stream: str
    file: str  # in the staging folder
    rows: int = 0
    bytes: int = 0
    data_bytes: int = 0  # once decoded
    sha256: str = ""


class PartWriter(ABC):
    def __init__(self, folder: Path, stream: str) -> None:
        self.folder, self.stream = folder, stream
        self.parts: list[Part] = []

    def new_part(self) -> Path:
        # A name of its own, so that a task that is run twice cannot spoil a part.
        self.parts.append(Part(self.stream, f"{uuid.uuid4().hex}.part"))
        return self.folder / self.parts[-1].file

    @abstractmethod
    def write(self, table: pa.Table) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class JsonlWriter(PartWriter):
    def __init__(self, folder: Path, stream: str) -> None:
        super().__init__(folder, stream)
        self._file = self.new_part().open("wb", buffering=1 << 20)

    def write(self, table: pa.Table) -> None:
        # A few rows at a time stay in the processor's cache and spare the garbage collector.
        for batch in table.to_batches(_JSON_ROWS):
            rows = batch.to_pylist()
            self._file.writelines([orjson.dumps(r, option=orjson.OPT_APPEND_NEWLINE) for r in rows])
        self.parts[0].rows += len(table)
        self.parts[0].data_bytes += int(row_bytes(table).sum())

    def close(self) -> None:
        self.parts[0].bytes = self._file.tell()
        self._file.close()


class ParquetWriter(PartWriter):
    """Cuts row groups by the rows' own sizes, so the bytes do not depend on how rows arrive."""

    def __init__(self, folder: Path, stream: str) -> None:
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
            self._writer = pq.ParquetWriter(
                self.new_part(),
                group.schema,
                compression="zstd",
                use_dictionary=False,
                write_statistics=False,
            )
        self._writer.write_table(group)
        part = self.parts[-1]
        part.rows += len(group)
        part.data_bytes += up_to_byte - self._written_bytes
        self._written_bytes = up_to_byte
        if (self.folder / part.file).stat().st_size >= SHARD_BYTES:
            self._end_part()

    def _end_part(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
            part = self.parts[-1]
            part.bytes = (self.folder / part.file).stat().st_size
            part.sha256 = file_sha256(self.folder / part.file)

    def close(self) -> None:
        if self._held:
            self._write_group(self._seen_bytes)
        self._end_part()


WRITERS: dict[str, type[PartWriter]] = {"parquet": ParquetWriter, "jsonl": JsonlWriter}
