"""Arrow files, as Feather and `save_to_disk` write them. They are read by memory map."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    Field,
    FileIndex,
    Format,
    UnreadableError,
    merge_field,
)
from f2llm_pipeline.formats.values import is_list_type, kind_of, leaves
from f2llm_pipeline.storage.files import SourceFile

_FILE_MAGIC = b"ARROW1"


@contextmanager
def _stored_batches(file: SourceFile) -> Iterator[tuple[pa.Schema, Callable[[int], Iterator[Any]]]]:
    """The schema, and a way to go through the file's own batches from a given one."""
    content = mapped(file.local_copy())
    try:
        if content[: len(_FILE_MAGIC)].to_pybytes() == _FILE_MAGIC:
            reader = pa.ipc.open_file(content)
            count = reader.num_record_batches
            yield reader.schema, lambda first: map(reader.get_batch, range(first, count))
        else:
            stream = pa.ipc.open_stream(content)
            yield stream.schema, lambda first: islice(stream, first, None)
    except (pa.ArrowInvalid, OSError) as error:
        raise UnreadableError(
            f"{file.path} is truncated, damaged or not Arrow ({error}). Write it again."
        ) from None


class Arrow(Format):
    suffixes = (".arrow", ".feather")

    def index(self, file: SourceFile, parts: list[Any]) -> FileIndex:
        index = FileIndex({}, [], [])
        with _stored_batches(file) as (schema, batches_from):
            found = list(leaves(schema))
            for keys, is_list, _ in found:
                merge_field(index.fields, Field([list(keys)], is_list))
            for number, batch in enumerate(batches_from(0)):
                for keys, is_list, leaf_type in found:
                    values = _all_values(batch.column(schema.names.index(keys[0])), keys[1:])
                    holds = kind_of(leaf_type) if values.null_count < len(values) else ""
                    merge_field(
                        index.fields,
                        Field([list(keys)], is_list, holds, len(values), values.nbytes),
                    )
                # A group is a slice, because one stored batch may be the whole file.
                step = max(1, min(BATCH_ROWS, BATCH_BYTES * len(batch) // max(1, batch.nbytes)))
                for start in range(0, len(batch), step):
                    index.group_rows.append(rows := min(step, len(batch) - start))
                    index.group_bytes.append(batch.nbytes * rows // len(batch))
                    index.group_starts.append([number, start])
        return index

    def batches(
        self, file: SourceFile, index: FileIndex, groups: range, names: list[str], sampled: bool
    ) -> Iterator[pa.RecordBatch]:
        with _stored_batches(file) as (_, batches_from):
            first = index.group_starts[groups.start][0]
            stored, current = enumerate(batches_from(first), first), -1
            for group in groups:
                number, start = index.group_starts[group]
                while current < number:
                    current, batch = next(stored)
                # A copy, so that the slice does not weigh as much as its whole batch.
                yield pa.concat_batches([batch.slice(start, index.group_rows[group])])


def _all_values(values: pa.Array, keys: Sequence[str]) -> pa.Array:
    for key in (*keys, None):
        while is_list_type(values.type):
            values = values.flatten()
        if key is not None and pa.types.is_struct(values.type):
            values = values.field(values.type.names.index(key))
    return values


def write_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    with pa.OSFile(os.fsencode(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


FORMAT = Arrow()
