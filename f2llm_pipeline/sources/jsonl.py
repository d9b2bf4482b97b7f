"""Reading JSON Lines, plain or gzipped. It has no footer, so one pass indexes it first."""

import codecs
import gzip
import io
import json
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import IO, Any

import orjson
import pyarrow as pa

from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.sources.columns import (
    ITEM_KINDS,
    LISTS_AS_TEXT,
    PASSAGE_FIELDS,
    Kind,
    Kinds,
    arrow_type,
    parse_list,
)
from f2llm_pipeline.sources.contents import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES, Contents
from f2llm_pipeline.sources.files import SourceFile, refuse_lfs_pointer
from f2llm_pipeline.sources.ranges import RangeReader

# A group is the lines that start within one such stretch of a plain file.
GROUP_BYTES = 32 << 20
_REQUEST_BYTES = 4 << 20
_MEASURED_ROWS = 100


class _BufferedRanges(RangeReader):
    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _is_gzip(file: SourceFile) -> bool:
    return file.path.lower().endswith(".gz")


def group_count(file: SourceFile) -> int:
    return 1 if _is_gzip(file) else max(1, math.ceil(file.size / GROUP_BYTES))


@contextmanager
def _opened(file: SourceFile) -> Iterator[IO[bytes]]:
    try:
        with ExitStack() as stack:
            path = file.local_path()
            raw = io.FileIO(path) if path else _BufferedRanges(file)
            stream: Any = stack.enter_context(io.BufferedReader(raw, _REQUEST_BYTES))
            if _is_gzip(file):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _REQUEST_BYTES)
            yield stream
    except Exception as error:  # a builtin: an abandoned reader is closed after modules are gone
        if not isinstance(error, OSError | EOFError | zlib.error):
            raise
        raise F2LLMError(
            f"{file.path} is truncated or unreadable ({error}). Download or write it again."
        ) from None


def lines(file: SourceFile, group: int) -> Iterator[bytes]:
    """The group's lines, blank ones too. One past the size limit is cut short, and is the last."""
    start = group * GROUP_BYTES
    stop = math.inf if _is_gzip(file) else start + GROUP_BYTES
    with _opened(file) as stream:
        position = 0
        if start:
            position = stream.seek(start - 1) + len(stream.readline(MAX_ROW_BYTES + 1))
        while position < stop and (line := stream.readline(MAX_ROW_BYTES + 1)):
            position += len(line)
            yield line.removeprefix(codecs.BOM_UTF8) if len(line) <= MAX_ROW_BYTES else line
            if len(line) > MAX_ROW_BYTES:
                return


def parse_line(line: bytes) -> dict[str, Any]:
    """Raises ValueError with what is wrong."""
    if len(line) > MAX_ROW_BYTES:
        raise ValueError(f"it is longer than the limit of {MAX_ROW_BYTES >> 20} MiB a row")
    try:
        row = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            row = json.loads(
                line.decode()
            )  # Python writes a missing score as NaN, which is not JSON
        except (ValueError, RecursionError):
            raise ValueError(f"it is not one JSON object in UTF-8 ({error.msg})") from None
    if not isinstance(row, dict):
        raise ValueError("it is not a JSON object")
    return row


def is_blank(line: bytes) -> bool:
    return not line or line.isspace()


@dataclass
class GroupIndex:
    lines: int = 0
    rows: int = 0
    bytes: int = 0
    keys: set[str] = field(default_factory=set)
    filled: set[str] = field(default_factory=set)
    # Of the first rows only, which is enough for an estimate.
    sizes: Counter[str] = field(default_factory=Counter)
    values: Counter[str] = field(default_factory=Counter)
    # Why the last line counted is broken. Only the whole file's index knows that line's number.
    problem: str | None = None


def index_group(file: SourceFile, group: int) -> GroupIndex:
    refuse_lfs_pointer(file)
    index = GroupIndex()
    for line in lines(file, group):
        index.lines += 1
        index.bytes += len(line)
        if not is_blank(line):
            try:
                _note(parse_line(line), index)
            except ValueError as error:
                index.problem = str(error)
                break
    return index


def _note(row: dict[str, Any], index: GroupIndex) -> None:
    index.rows += 1
    index.keys.update(row)
    for key, value in row.items():
        if value is None or value == []:
            continue
        index.filled.add(key)
        if index.rows <= _MEASURED_ROWS:
            index.sizes[key.lower()] += len(str(value))
            index.values[key.lower()] += len(value) if type(value) is list else 1
        if type(value) is list and type(value[0]) is dict:
            passages = [item for item in value if type(item) is dict]
            for name in set().union(*passages):
                if (nested := f"{key}.{name}") not in index.filled:
                    index.keys.add(nested)
                    if any(passage.get(name) is not None for passage in passages):
                        index.filled.add(nested)


def join_indexes(file: SourceFile, groups: Sequence[GroupIndex]) -> Contents:
    lines_before = [0, *accumulate(group.lines for group in groups)]
    for group, last_line in zip(groups, lines_before[1:], strict=True):
        if group.problem:
            raise _bad_line(file, last_line, group.problem)
    columns = defaultdict(list)
    for key in sorted({key for group in groups for key in group.keys}):
        columns[key.lower()].append(key)

    def scaled(name: str, counts: Callable[[GroupIndex], Counter[str]]) -> int:
        return sum(counts(g)[name] * g.rows // min(g.rows or 1, _MEASURED_ROWS) for g in groups)

    return Contents(
        columns=dict(columns),
        filled=sorted({key.lower() for group in groups for key in group.filled}),
        group_rows=[group.rows for group in groups],
        group_bytes=[group.bytes for group in groups],
        column_bytes={name: scaled(name, lambda group: group.sizes) for name in columns},
        column_values={name: scaled(name, lambda group: group.values) for name in columns},
        lines_before=lines_before[:-1],
    )


def _bad_line(file: SourceFile, number: int, problem: str) -> F2LLMError:
    return F2LLMError(f"{file.path}, line {number}: {problem}. Mend or remove the line.")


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
                raise _bad_line(file, number, f"in {name!r}, {error}") from None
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
    raise ValueError(f"{str(value)[:40]!r} is not {kind.value}")
