"""Sorting more rows than fit in memory: sorted runs on disk, read back by ranges of keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array, cut_by_weight, row_bytes
from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.formats.base import BATCH_BYTES
from f2llm_pipeline.schemas.base import Stream
from f2llm_pipeline.write.writers import FileWriter, StagedFile

_KEY = "_key"
_RUN_BYTES = 16 << 20
_BUCKET_BYTES = 128 << 20
# Shard counts are powers of two from here up, so that they divide among ranks and workers.
_FEWEST_SHUFFLED_SHARDS = 8


def with_keys(rows: pa.Table, keys: Array) -> pa.Table:
    return rows.append_column(_KEY, pa.array(keys))


class SpillWriter(FileWriter):
    """Takes tables that `with_keys` made."""

    def __init__(self, folder: Path, stream: Stream) -> None:
        super().__init__(folder, stream)
        self._file = self.new_file()
        self.files[0].is_spill = True
        self._writer: pa.ipc.RecordBatchFileWriter | None = None
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def write(self, table: pa.Table) -> None:
        size = int(row_bytes(table).sum())
        self.files[0].rows += len(table)
        self.files[0].data_bytes += size
        self._held.append(table)
        self._held_bytes += size
        if self._held_bytes >= _RUN_BYTES:
            self._write_run()

    def _write_run(self) -> None:
        run = pa.concat_tables(self._held).combine_chunks()
        self._held, self._held_bytes = [], 0
        self._writer = self._writer or pa.ipc.new_file(self._file, run.schema)
        self._writer.write_table(run.take(np.argsort(run[_KEY].to_numpy(), kind="stable")))

    def close(self) -> None:
        if self._held:
            self._write_run()
        if self._writer:
            self._writer.close()
        self._file.close()


def _runs(paths: Sequence[Path]) -> Iterator[tuple[Array, pa.RecordBatch]]:
    for path in paths:
        reader = pa.ipc.open_file(mapped(path))
        for run in map(reader.get_batch, range(reader.num_record_batches)):
            yield run[_KEY].to_numpy(), run


@dataclass(frozen=True)
class Bucket:
    """The spilled rows with `low <= key < high`."""

    paths: tuple[Path, ...]
    low: int
    high: int | None
    rows: int  # roughly
    bytes: int

    @property
    def key(self) -> str:
        return str(self.low)

    def read(self) -> Iterator[pa.Table]:
        """The rows in key order, without their keys. Equal keys come in the same table."""
        slices = []
        for keys, run in _runs(self.paths):
            start = np.searchsorted(keys, np.uint64(self.low))
            stop = len(keys) if self.high is None else np.searchsorted(keys, np.uint64(self.high))
            slices.append(run[start:stop])
        table = pa.Table.from_batches(slices).combine_chunks()
        order = np.argsort(table[_KEY].to_numpy(), kind="stable")
        keys = table[_KEY].to_numpy()[order]
        table = table.drop_columns(_KEY)
        starts = [run.start for run in cut_by_weight(row_bytes(table)[order], BATCH_BYTES // 2)]
        for first, last in pairwise([*np.unique(np.searchsorted(keys, keys[starts])), len(keys)]):
            yield table.take(order[first:last])


def buckets(folder: Path, parts: Sequence[StagedFile], equal_rows: bool) -> list[Bucket]:
    """Cut the spilled rows into buckets of equal rows, or more cheaply into equal key ranges."""
    paths = tuple(folder / part.name for part in parts)
    rows, size = sum(part.rows for part in parts), sum(part.data_bytes for part in parts)
    count = 1 << (size // _BUCKET_BYTES).bit_length()
    if equal_rows:
        count = min(max(count, _FEWEST_SHUFFLED_SHARDS), 1 << rows.bit_length() - 1)
        keys = np.concatenate([keys for keys, _ in _runs(paths)])
        keys.sort()
        lows = keys[np.arange(count) * rows // count].tolist()
    else:
        lows = [number * 2**64 // count for number in range(count)]
    return [
        Bucket(paths, low, high, rows // count, size // count)
        for low, high in zip(lows, [*lows[1:], None], strict=True)
    ]
