"""What a format provides: an index of each file, and its rows in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.values import ValueTypes, conform, nested_values
from f2llm_pipeline.storage.files import SourceFile

MAX_ROW_BYTES = 64 << 20
# Small enough to stay in the processor's cache, large enough to hide the cost of a call.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 4096
NEEDS_AN_INDEX = "A stream of it goes by those. Build it once, or load it without streaming."


class UnreadableError(F2LLMError):
    """A file's content is at fault. `columns` are those that it was seen to have."""

    def __init__(self, message: str, columns: Sequence[str] | None = None) -> None:
        super().__init__(message)
        self.columns = columns


@dataclass
class Field:
    """A column of plain values, or such a value nested in a column's objects and lists."""

    # The keys that lead to it, in each letter case that the file uses.
    spellings: list[list[str]]
    is_list: bool = False
    # "text", "number" or "other". Empty if it has only nulls and empty lists.
    holds: str = ""
    # Estimates, of the values and of their bytes.
    values: int = 0
    bytes: int = 0


def field_name(keys: Sequence[str]) -> str:
    return ".".join(key.strip().lower().replace(" ", "_") for key in keys)


def merge_field(fields: dict[str, Field], found: Field) -> None:
    known = fields.setdefault(field_name(found.spellings[0]), Field([]))
    known.spellings += [keys for keys in found.spellings if keys not in known.spellings]
    known.is_list |= found.is_list
    known.holds = max(known.holds, found.holds)  # "text" wins, so a number among texts is a text
    known.values += found.values
    known.bytes += found.bytes


@dataclass(frozen=True)
class FileIndex:
    """What a file holds, as far as is known before its rows are read."""

    fields: dict[str, Field]  # by `field_name`
    # A group is the least that can be read alone, such as a row group or a run of lines.
    group_rows: list[int]
    group_bytes: list[int]
    # For the format's own use: how to find, or how to number, each group.
    group_starts: list[Any] = field(default_factory=list)
    # Made from the first rows alone. Row numbers then hold only when reading from the start.
    is_estimate: bool = False

    @classmethod
    def from_json(cls, kept: dict[str, Any]) -> FileIndex:
        return cls(**{**kept, "fields": {k: Field(**v) for k, v in kept["fields"].items()}})

    @cached_property
    def rows(self) -> int:
        return sum(self.group_rows)


class Format(ABC):
    """A format whose rows can be read where they are, a group at a time."""

    suffixes: tuple[str, ...]

    def claims(self, file: SourceFile) -> bool:
        """Asked only of files with one of the suffixes."""
        return True

    def index_parts(self, file: SourceFile) -> int:
        """How many tasks index the file. With 0, it is so quick that a thread will do."""
        return 0

    def estimate(self, file: SourceFile) -> FileIndex | None:
        """An index from the first rows, if a true one would take a long pass."""
        return None

    def scan(self, file: SourceFile, part: int) -> Any:
        """One of those tasks."""
        raise NotImplementedError

    @abstractmethod
    def index(self, file: SourceFile, parts: list[Any]) -> FileIndex:
        """It is cached, so this runs once for each version of a file."""

    @abstractmethod
    def batches(
        self, file: SourceFile, index: FileIndex, groups: range, names: list[str], sampled: bool
    ) -> Iterator[Any]:
        """The groups' rows, in batches that have a length. Only the fields `names` are needed."""

    def batches_ahead(self, file: SourceFile, sampled: bool) -> int:
        """How many batches are read while the caller works on an earlier one."""
        return 2

    def decode(
        self,
        file: SourceFile,
        index: FileIndex,
        batch: Any,
        places: Array | None,
        types: ValueTypes,
    ) -> pa.RecordBatch:
        """The batch's rows at these places, or all of them. This much serves Arrow batches."""
        columns = {}
        for name, value_type in types.items():
            (column, *keys), *twins = spellings = index.fields[name].spellings
            if twins:
                both = [".".join(spelling) for spelling in spellings]
                raise F2LLMError(f"{file.path} has the columns {both}. Remove one of them.")
            try:
                columns[name] = conform(*nested_values(batch[column], keys), value_type)
            except (ValueError, TypeError) as error:
                raise F2LLMError(
                    f"{file.path}: each value of {name!r} must be {value_type.value}, but {error}. "
                    "Convert the column, or choose another with --columns."
                ) from None
        conformed = pa.record_batch(columns)
        return conformed if places is None else conformed.take(places)


class ConvertedFormat(ABC):
    """A format that can be read only from its start, and so is copied once into the cache."""

    suffixes: tuple[str, ...]

    def claims(self, file: SourceFile) -> bool:
        return True

    @abstractmethod
    def convert(self, file: SourceFile, folder: Path) -> None:
        """Write the rows to the folder, as `rows.arrow` or `rows.jsonl`."""
