"""What a file holds, as far as is known before its rows are read."""

from dataclasses import dataclass

MAX_ROW_BYTES = 64 << 20
# Small enough to stay in the processor's cache, large enough to hide the cost of a call.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 4096


@dataclass(frozen=True)
class Contents:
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
