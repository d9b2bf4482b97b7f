"""Reading Parquet in bounded memory, from disk or by ranges."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from f2llm_pipeline.base.arrays import Array, cut_by_weight
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats.base import BATCH_BYTES, BATCH_ROWS, FileIndex
from f2llm_pipeline.formats.columns import ValueTypes, conform
from f2llm_pipeline.storage.files import SourceFile, refuse_lfs_pointer
from f2llm_pipeline.storage.ranges import RangeReader

# What one remote reader holds, over all columns. More means fewer requests, but a later first row,
# and `.shuffle()` opens ten readers at once.
_READ_AHEAD_BYTES = 48 << 20
_LARGEST_REQUEST = 8 << 20
_PRELOAD_BYTES = 16 << 20
_FIRST_BATCH_ROWS = 16


@contextmanager
def _opened(file: SourceFile) -> Iterator[pa.NativeFile | RangeReader]:
    path = file.local_path()
    try:
        with pa.OSFile(os.fsencode(path)) if path else RangeReader(file) as stream:
            yield stream
    except (ValueError, OSError) as error:
        file.refuse_if_changed()
        raise F2LLMError(
            f"{file.path} is truncated, damaged or not Parquet ({str(error).strip()}). "
            "Download or write it again."
        ) from None


@lru_cache(maxsize=2)
def _footer(file: SourceFile) -> pq.FileMetaData:
    with _opened(file) as stream:
        return pq.read_metadata(stream)


def _names(path_in_schema: str) -> list[str]:
    """A leaf's column, and for a list of structs also "column.field"."""
    top, *inner = path_in_schema.lower().split(".")
    return [top, f"{top}.{inner[-1]}"] if len(inner) > 2 else [top]


def probe(file: SourceFile) -> FileIndex:
    refuse_lfs_pointer(file)
    footer = _footer(file)
    columns = defaultdict(list)
    for name in footer.schema.to_arrow_schema().names:
        columns[name.lower()].append(name)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    filled = set()
    sizes: Counter[str] = Counter()
    values = {}
    for index in range(footer.num_columns):
        leaf = footer.schema.column(index)
        names = _names(leaf.path)
        columns.setdefault(names[-1], [names[-1]])
        chunks = [group.column(index) for group in groups]
        sizes[names[0]] += sum(chunk.total_uncompressed_size for chunk in chunks)
        values[names[0]] = sum(chunk.num_values for chunk in chunks)
        if leaf.logical_type.type != "UNKNOWN" and not all(map(_is_all_null, chunks)):
            filled.update(names)
    return FileIndex(
        columns=dict(columns),
        filled=sorted(filled),
        group_rows=[group.num_rows for group in groups],
        group_bytes=[group.total_byte_size for group in groups],
        column_bytes=dict(sizes),
        column_values=values,
        lines_before=[],
    )


def _is_all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    statistics = chunk.statistics
    return bool(statistics and statistics.has_null_count and statistics.num_values == 0)


def _spans(footer: pq.FileMetaData, group: int, leaves: Sequence[int]) -> list[tuple[int, int]]:
    spans = []
    for chunk in map(footer.row_group(group).column, leaves):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        spans.append((start, start + chunk.total_compressed_size))
    return spans


def batches(
    file: SourceFile, groups: Sequence[int], names: list[str], threads: bool
) -> Iterator[pa.RecordBatch]:
    footer = _footer(file)
    wanted = {name.lower() for name in names}
    leaves = [
        index
        for index in range(footer.num_columns)
        if _names(footer.schema.column(index).path)[0] in wanted
    ]
    with _opened(file) as stream:
        remote = isinstance(stream, RangeReader)
        buffer_size = min(_READ_AHEAD_BYTES // len(leaves), _LARGEST_REQUEST) if remote else 1 << 16
        reader = pq.ParquetFile(
            stream,
            metadata=footer,
            pre_buffer=False,
            buffer_size=buffer_size,
            binary_type=pa.large_binary(),
            page_checksum_verification=True,
        )
        rows, batch_bytes = _FIRST_BATCH_ROWS, BATCH_BYTES // 4 if remote else BATCH_BYTES
        for run in _preloaded_runs(stream, footer, groups, leaves) if remote else [groups]:
            for batch in reader.iter_batches(rows, run, names, use_threads=threads and not remote):
                # A footer cannot tell how large dictionary-encoded rows are; a batch can.
                fitting = batch_bytes * len(batch) // max(1, batch.get_total_buffer_size())
                rows = max(1, min(fitting, 8 * rows, BATCH_ROWS))
                reader.reader.set_batch_size(rows)
                yield batch


def _preloaded_runs(
    stream: RangeReader, footer: pq.FileMetaData, groups: Sequence[int], leaves: Sequence[int]
) -> Iterator[Sequence[int]]:
    """Small row groups are fetched several at a time; a huge one is left to the buffers."""
    spans = [_spans(footer, group, leaves) for group in groups]
    sizes = np.array([sum(stop - start for start, stop in group) for group in spans])
    for run in cut_by_weight(sizes, _PRELOAD_BYTES):
        fits = sizes[run].sum() <= _READ_AHEAD_BYTES
        stream.preload([span for index in run for span in spans[index]] if fits else [])
        yield groups[run.start : run.stop]


class Parquet:
    suffixes: tuple[str, ...] = (".parquet",)

    def index(self, files: Sequence[SourceFile], executor: Executor) -> Iterator[FileIndex]:
        with ThreadPoolExecutor(8) as pool:
            yield from pool.map(probe, files)

    def batches(
        self, file: SourceFile, index: FileIndex, groups: list[int], names: list[str], sampled: bool
    ) -> Iterator[Any]:
        spellings = [index.columns[name] for name in names]
        if twins := next((each for each in spellings if len(each) > 1), None):
            raise F2LLMError(f"{file.path} has the columns {twins}. Remove one of them.")
        # Decoding outweighs the rest only for a sample. Elsewhere its threads would be in the way.
        return batches(file, groups, [name for (name,) in spellings], threads=sampled)

    def decode(
        self,
        file: SourceFile,
        index: FileIndex,
        batch: Any,
        places: Array | None,
        value_types: ValueTypes,
    ) -> pa.RecordBatch:
        columns = {}
        for name, value_type in value_types.items():
            try:
                columns[name] = conform(batch[index.columns[name][0]], value_type)
            except (ValueError, TypeError) as error:
                raise F2LLMError(
                    f"{file.path}: each value of {name!r} must be {value_type.value}, but {error}. "
                    "Convert the column, or exclude the file."
                ) from None
        conformed = pa.record_batch(columns)
        return conformed if places is None else conformed.take(places)
