"""JSON Lines. It has no footer, so one pass first finds its rows, fields and broken lines."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats import json_lines
from f2llm_pipeline.formats.base import (
    NEEDS_AN_INDEX,
    Field,
    FileIndex,
    Format,
    UnreadableError,
    merge_field,
)
from f2llm_pipeline.formats.json_fields import column_of, note_fields
from f2llm_pipeline.formats.json_lines import bad_line, is_blank, line_batches, parse_line
from f2llm_pipeline.formats.streams import first_bytes
from f2llm_pipeline.formats.values import ValueTypes
from f2llm_pipeline.storage.files import SourceFile

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ESTIMATED_BYTES = 2 << 20


@dataclass
class _GroupScan:
    lines: int = 0
    rows: int = 0
    bytes: int = 0
    fields: dict[str, Field] = field(default_factory=dict)
    # Why the last line counted is broken. Only the whole file's index knows that line's number.
    problem: str | None = None


class JsonLines(Format):
    suffixes = JSON_SUFFIXES

    def index_parts(self, file: SourceFile) -> int:
        return json_lines.group_count(file)

    def estimate(self, file: SourceFile) -> FileIndex | None:
        if (groups := json_lines.group_count(file)) == 1:
            return None
        lines = first_bytes(file, _ESTIMATED_BYTES).split(b"\n")[:-1]
        fields: dict[str, Field] = {}
        try:
            note_fields(rows := [parse_line(line) for line in lines if not is_blank(line)], fields)
        except ValueError:
            return None
        sizes = [file.size // groups] * groups
        counts = [1 + size * len(rows) // _ESTIMATED_BYTES for size in sizes]
        return FileIndex(fields, counts, sizes, [0] * groups, is_estimate=True) if rows else None

    def scan(self, file: SourceFile, part: int) -> _GroupScan:
        scan = _GroupScan()
        for batch in line_batches(file, part):
            rows = []
            try:
                for line in batch:
                    scan.lines += 1
                    if not is_blank(line):
                        rows.append(parse_line(line))
            except ValueError as error:
                scan.problem = str(error)
            try:
                note_fields(rows, scan.fields)
            except ValueError as error:
                scan.problem = str(error)
            if scan.problem:
                break
            scan.rows += len(rows)
            scan.bytes += sum(map(len, batch))
        return scan

    def index(self, file: SourceFile, parts: list[_GroupScan]) -> FileIndex:
        fields: dict[str, Field] = {}
        lines_before = [0, *accumulate(part.lines for part in parts)]
        for part, last_line in zip(parts, lines_before[1:], strict=True):
            for found in part.fields.values():
                merge_field(fields, found)
            if part.problem:
                # A pretty-printed object fails at once. Any other first line may be damaged data.
                seen = (
                    list(fields) if fields or first_bytes(file, 64).split()[:1] == [b"{"] else None
                )
                raise UnreadableError(bad_line(file, last_line, part.problem), seen)
        rows, sizes = [part.rows for part in parts], [part.bytes for part in parts]
        return FileIndex(fields, rows, sizes, lines_before[:-1])

    def batches(
        self, file: SourceFile, index: FileIndex, groups: range, names: list[str], sampled: bool
    ) -> Iterator[list[tuple[int, bytes]]]:
        """The rows' lines with their numbers, not yet parsed."""
        first = index.group_starts[groups.start] + 1
        for group in groups:
            for batch in line_batches(file, group):
                if numbered := [each for each in enumerate(batch, first) if not is_blank(each[1])]:
                    yield numbered
                first += len(batch)

    def decode(
        self,
        file: SourceFile,
        index: FileIndex,
        batch: Any,
        places: Array | None,
        types: ValueTypes,
    ) -> pa.RecordBatch:
        numbered = batch if places is None else [batch[place] for place in places]
        rows = [parse_line(line) for _, line in numbered]
        if index.is_estimate:
            _refuse_new_fields(file, index, rows)
        columns = {}
        for name, value_type in types.items():
            take = partial(column_of, field=index.fields[name], value_type=value_type)
            try:
                columns[name] = take(rows)
            except (ValueError, TypeError, OverflowError) as error:
                number, cause = _first_failure(take, rows, numbered) or (numbered[0][0], error)
                problem = f"in {name!r}, which must be {value_type.value}, {cause}"
                raise F2LLMError(bad_line(file, number, problem)) from None
        return pa.record_batch(columns)


def _refuse_new_fields(file: SourceFile, index: FileIndex, rows: list[dict[str, Any]]) -> None:
    note_fields(rows, found := dict[str, Field]())
    for name, each in found.items():
        known = index.fields.get(name, Field([]))
        fits = (
            known.holds
            and known.is_list >= each.is_list
            and all(k in known.spellings for k in each.spellings)
        )
        if each.holds and not fits:
            raise F2LLMError(f"{file.path} has a {name!r} unlike its first rows'. {NEEDS_AN_INDEX}")


def _first_failure(
    take: Callable[[list[Any]], object], rows: list[Any], numbered: list[tuple[int, bytes]]
) -> tuple[int, Exception] | None:
    for (number, _), row in zip(numbered, rows, strict=True):
        try:
            take([row])
        except (ValueError, TypeError, OverflowError) as error:
            return number, error
    return None


def write_rows(rows: Iterable[Any], folder: Path) -> None:
    """For a converted format whose rows are Python values."""
    with (folder / "rows.jsonl").open("wb", buffering=1 << 20) as file:
        file.writelines(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)


FORMAT = JsonLines()
