"""Reading Parquet in bounded memory, from disk or by ranges."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from f2llm_pipeline.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    Field,
    FileIndex,
    Format,
    UnreadableError,
    field_name,
    merge_field,
)
from f2llm_pipeline.formats.values import kind_of, leaves
from f2llm_pipeline.storage.files import SourceFile
from f2llm_pipeline.storage.ranges import RangeReader, is_crowded, open_readers

_FIRST_BATCH_ROWS = 16
_GROWTH = 32
# Larger than other formats' batches: with 26 columns, each costs 4 ms whatever its size.
_BATCH_BYTES = BATCH_BYTES * 3 // 2
_REMOTE_BATCH_BYTES = _BATCH_BYTES // 2  # to leave room for the ranges that are held
_CROWDED_BATCH_BYTES = BATCH_BYTES // 16
# All columns start a new page at about the same row, and one batch bears the cost of them all.
# Decoding overlaps the rest of the work only if it runs this far ahead.
_PAGE_ROUND_BYTES = 36 << 20
_last_footer: dict[SourceFile, pq.FileMetaData] = {}


@contextmanager
def _opened(file: SourceFile) -> Iterator[pa.NativeFile | RangeReader]:
    path = file.local_path()
    try:
        with pa.OSFile(os.fsencode(path)) if path else RangeReader(file) as stream:
            yield stream
    except (ValueError, OSError) as error:
        file.refuse_if_changed()
        raise UnreadableError(
            f"{file.path} is truncated, damaged or not Parquet ({str(error).strip()}). "
            "Download or write it again."
        ) from None


def _footer(file: SourceFile) -> pq.FileMetaData:
    if (footer := _last_footer.get(file)) is None:
        _last_footer.clear()  # first, as a footer of many row groups takes tens of MB
        with _opened(file) as stream:
            footer = _last_footer[file] = pq.read_metadata(stream)
    return footer


def _schema(footer: pq.FileMetaData) -> pq.ParquetSchema:
    """`footer.schema` would make a cycle, which keeps the footer until a full collection."""
    return pq.ParquetSchema(footer)


def _index(file: SourceFile) -> FileIndex:
    footer, fields = _footer(file), dict[str, Field]()
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    for number, (keys, is_list, leaf_type) in enumerate(leaves(_schema(footer).to_arrow_schema())):
        chunks = [group.column(number) for group in groups]
        holds = "" if all(map(_is_all_null, chunks)) else kind_of(leaf_type)
        values = sum(chunk.num_values for chunk in chunks)
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        merge_field(fields, Field([list(keys)], is_list, holds, values, size))
    return FileIndex(fields, [g.num_rows for g in groups], [g.total_byte_size for g in groups])


def _is_all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    statistics = chunk.statistics
    return bool(statistics and statistics.has_null_count and statistics.num_values == 0)


def _spans(footer: pq.FileMetaData, group: int, columns: Sequence[int]) -> list[tuple[int, int]]:
    spans = []
    for chunk in map(footer.row_group(group).column, columns):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        spans.append((start, start + chunk.total_compressed_size))
    return spans


def _usual_bytes(file: SourceFile) -> int:
    return _BATCH_BYTES if file.local_path() or file.is_downloading() else _REMOTE_BATCH_BYTES


def _batches(
    file: SourceFile, groups: Sequence[int], names: list[str], threads: bool
) -> Iterator[pa.RecordBatch]:
    schema = _schema(footer := _footer(file))
    found = enumerate(leaves(schema.to_arrow_schema()))
    columns = [number for number, (keys, _, _) in found if field_name(keys) in names]
    paths = [schema.column(number).path for number in columns]
    with _opened(file) as stream:
        if remote := isinstance(stream, RangeReader):
            stream.expect(_spans(footer, group, columns) for group in groups)
        open_readers.add(stream)
        reader = pq.ParquetFile(
            stream,
            metadata=footer,
            pre_buffer=False,
            buffer_size=1 << 16,
            binary_type=pa.large_binary(),
            page_checksum_verification=True,
        )
        rows, usual_bytes = _FIRST_BATCH_ROWS, _usual_bytes(file)
        for batch in reader.iter_batches(
            rows, list(groups), paths, use_threads=threads and not remote
        ):
            # A footer cannot tell how large dictionary-encoded rows are; a batch can.
            batch_bytes = _CROWDED_BATCH_BYTES if is_crowded() else usual_bytes
            fitting = batch_bytes * len(batch) // max(1, batch.get_total_buffer_size())
            rows = max(1, min(fitting, _GROWTH * rows, BATCH_ROWS))
            reader.reader.set_batch_size(rows)
            yield batch


class Parquet(Format):
    suffixes = (".parquet",)

    def index(self, file: SourceFile, parts: list[Any]) -> FileIndex:
        return _index(file)

    def batches(
        self, file: SourceFile, index: FileIndex, groups: range, names: list[str], sampled: bool
    ) -> Iterator[pa.RecordBatch]:
        # Decoding outweighs the rest only for a sample. Elsewhere its threads would be in the way.
        return _batches(file, groups, names, threads=sampled and pa.cpu_count() > 1)

    def batches_ahead(self, file: SourceFile, sampled: bool) -> int:
        # A sample has little other work to overlap, and a crowd has no room.
        if sampled or is_crowded():
            return super().batches_ahead(file, sampled)
        return _PAGE_ROUND_BYTES // _usual_bytes(file)


FORMAT = Parquet()
