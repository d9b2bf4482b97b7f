"""JSONL rows as Arrow batches."""

import math
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from f2llm_pipeline.sources.columns import (
    ITEM_KINDS,
    LISTS_AS_TEXT,
    PASSAGE_FIELDS,
    Kind,
    Kinds,
    arrow_type,
    parse_list,
)
from f2llm_pipeline.sources.contents import BATCH_BYTES, BATCH_ROWS, Contents
from f2llm_pipeline.sources.files import SourceFile
from f2llm_pipeline.sources.jsonl import bad_line, is_blank, lines, parse_line


def line_batches(
    file: SourceFile, contents: Contents, groups: Sequence[int]
) -> Iterator[list[tuple[int, bytes]]]:
    """The rows' lines with their numbers, not yet parsed."""
    for group in groups:
        batch, size = [], 0
        for number, line in enumerate(lines(file, group), contents.lines_before[group] + 1):
            if not is_blank(line):
                batch.append((number, line))
                size += len(line)
            if size >= BATCH_BYTES // 2 or len(batch) == BATCH_ROWS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def to_batch(
    file: SourceFile, contents: Contents, numbered: list[tuple[int, bytes]], kinds: Kinds
) -> pa.RecordBatch:
    rows = [parse_line(line) for _, line in numbered]
    mixed_case = any(spellings != [name] for name, spellings in contents.columns.items())
    if mixed_case:
        rows = [_lowered(row) for row in rows]
    columns = {}
    for name, kind in kinds.items():
        values = [row.get(name) for row in rows]
        # Arrow would read a string where a list belongs as a list of letters.
        plain = kind not in ITEM_KINDS or all(v is None or type(v) is list for v in values)
        try:
            if plain and not mixed_case:
                columns[name] = pa.array(values, arrow_type(kind))
                continue
        except (ValueError, TypeError, OverflowError):
            pass
        for place, (number, _) in enumerate(numbered):
            try:
                values[place] = _coerce(values[place], kind)
            except ValueError as error:
                raise bad_line(file, number, f"in {name!r}, {error}") from None
        columns[name] = pa.array(values, arrow_type(kind))
    return pa.record_batch(columns)


def _lowered(row: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in row.items()}


def _coerce(value: Any, kind: Kind) -> Any:
    """One value as its kind wants it, for batches that Arrow cannot take as they are."""
    given = type(value)
    if value is None or (given is float and math.isnan(value)):
        return None
    if given is str and kind in (Kind.TEXT, Kind.ID):
        return value.encode()  # refuses half a surrogate pair
    if kind is Kind.ID and (given is int or (given is float and value.is_integer())):
        return str(int(value))
    if kind is Kind.SCORE and given in (int, float):
        return float(value)
    if kind is Kind.PASSAGE and given is dict:
        fields = _lowered(value)
        return {name: _coerce(fields.get(name), k) for name, k in PASSAGE_FIELDS.items()}
    if kind in ITEM_KINDS and given is list:
        return [_coerce(item, ITEM_KINDS[kind]) for item in value]
    if kind in LISTS_AS_TEXT and given is str:
        return _coerce(parse_list(value), kind)
    raise ValueError(f"{reprlib.repr(value)} is not {kind.value}")
