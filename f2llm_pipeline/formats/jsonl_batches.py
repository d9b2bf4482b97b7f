"""JSONL rows as Arrow batches."""

import math
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from f2llm_pipeline.formats.base import BATCH_BYTES, BATCH_ROWS, FileIndex
from f2llm_pipeline.formats.columns import (
    ITEM_TYPES,
    LISTS_AS_TEXT,
    PASSAGE_FIELDS,
    ValueType,
    ValueTypes,
    arrow_type,
    parse_list,
)
from f2llm_pipeline.formats.lines import bad_line, is_blank, lines, parse_line
from f2llm_pipeline.storage.files import SourceFile


def line_batches(
    file: SourceFile, index: FileIndex, groups: Sequence[int]
) -> Iterator[list[tuple[int, bytes]]]:
    """The rows' lines with their numbers, not yet parsed."""
    for group in groups:
        batch, size = [], 0
        for number, line in enumerate(lines(file, group), index.lines_before[group] + 1):
            if not is_blank(line):
                batch.append((number, line))
                size += len(line)
            if size >= BATCH_BYTES // 2 or len(batch) == BATCH_ROWS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def to_batch(
    file: SourceFile, index: FileIndex, numbered: list[tuple[int, bytes]], value_types: ValueTypes
) -> pa.RecordBatch:
    rows = [parse_line(line) for _, line in numbered]
    mixed_case = any(spellings != [name] for name, spellings in index.columns.items())
    if mixed_case:
        rows = [_lowered(row) for row in rows]
    columns = {}
    for name, value_type in value_types.items():
        values = [row.get(name) for row in rows]
        # Arrow would read a string where a list belongs as a list of letters.
        plain = value_type not in ITEM_TYPES or all(v is None or type(v) is list for v in values)
        try:
            if plain and not mixed_case:
                columns[name] = pa.array(values, arrow_type(value_type))
                continue
        except (ValueError, TypeError, OverflowError):
            pass
        for place, (number, _) in enumerate(numbered):
            try:
                values[place] = _coerce(values[place], value_type)
            except ValueError as error:
                raise bad_line(file, number, f"in {name!r}, {error}") from None
        columns[name] = pa.array(values, arrow_type(value_type))
    return pa.record_batch(columns)


def _lowered(row: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in row.items()}


def _coerce(value: Any, value_type: ValueType) -> Any:
    """One value as its value_type wants it, for batches that Arrow cannot take as they are."""
    given = type(value)
    if value is None or (given is float and math.isnan(value)):
        return None
    if given is str and value_type in (ValueType.TEXT, ValueType.ID):
        return value.encode()  # refuses half a surrogate pair
    if value_type is ValueType.ID and (given is int or (given is float and value.is_integer())):
        return str(int(value))
    if value_type is ValueType.SCORE and given in (int, float):
        return float(value)
    if value_type is ValueType.PASSAGE and given is dict:
        fields = _lowered(value)
        return {name: _coerce(fields.get(name), k) for name, k in PASSAGE_FIELDS.items()}
    if value_type in ITEM_TYPES and given is list:
        return [_coerce(item, ITEM_TYPES[value_type]) for item in value]
    if value_type in LISTS_AS_TEXT and given is str:
        return _coerce(parse_list(value), value_type)
    raise ValueError(f"{reprlib.repr(value)} is not {value_type.value}")
