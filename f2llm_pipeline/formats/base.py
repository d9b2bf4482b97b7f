"""What a format provides: an index of each file, and its rows in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.executors import Executor
from f2llm_pipeline.formats.columns import ValueTypes
from f2llm_pipeline.storage.files import SourceFile

MAX_ROW_BYTES = 64 << 20
# Small enough to stay in the processor's cache, large enough to hide the cost of a call.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 4096


@dataclass(frozen=True)
class FileIndex:
    """What a file holds, as far as is known before its rows are read."""

    # Lower-case name → its spellings. A field of a list of structs is "column.field".
    columns: dict[str, list[str]]
    # The columns that hold any value.
    filled: list[str]
    # A group is a row group of Parquet or a run of lines: the least that can be read alone.
    group_rows: list[int]
    group_bytes: list[int]
    # For each top-level column, about how many bytes and how many values (list items) it holds.
    column_bytes: dict[str, int]
    column_values: dict[str, int]
    # JSONL only: the lines, blank ones too, before each group.
    lines_before: list[int]

    @property
    def rows(self) -> int:
        return sum(self.group_rows)


class Format(Protocol):
    suffixes: tuple[str, ...]

    def index(self, files: Sequence[SourceFile], executor: Executor) -> Iterable[FileIndex]:
        """The index of each file. It is cached, so this runs once for each version of a file."""

    def batches(
        self, file: SourceFile, index: FileIndex, groups: list[int], names: list[str], sampled: bool
    ) -> Iterator[Any]:
        """The rows of these groups, in batches that have a length. Only `names` will be needed."""

    def decode(
        self,
        file: SourceFile,
        index: FileIndex,
        batch: Any,
        places: Array | None,
        value_types: ValueTypes,
    ) -> pa.RecordBatch:
        """The rows of a batch at these places, or all of them, in the types asked for."""
