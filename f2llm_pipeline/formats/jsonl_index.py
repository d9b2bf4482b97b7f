"""JSONL has no footer, so one pass finds its rows, keys and broken lines first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from f2llm_pipeline.formats.base import FileIndex
from f2llm_pipeline.formats.lines import bad_line, is_blank, lines, parse_line
from f2llm_pipeline.storage.files import SourceFile, refuse_lfs_pointer

_MEASURED_ROWS = 100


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


def _size(value: Any, depth: int = 2) -> int:
    """About how many bytes of text a value holds. No layout reads below a list of objects."""
    if type(value) in (list, dict):
        items = value.values() if type(value) is dict else value
        return sum(_size(item, depth - 1) for item in items) if depth else 0
    return len(value) if type(value) is str else 8


def _note(row: dict[str, Any], index: GroupIndex) -> None:
    index.rows += 1
    index.keys.update(row)
    for key, value in row.items():
        if value is None or value == []:
            continue
        index.filled.add(key)
        if index.rows <= _MEASURED_ROWS:
            index.sizes[key.lower()] += _size(value)
            index.values[key.lower()] += len(value) if type(value) is list else 1
        if type(value) is list and type(value[0]) is dict:
            passages = [item for item in value if type(item) is dict]
            for name in set().union(*passages):
                if (nested := f"{key}.{name}") not in index.filled:
                    index.keys.add(nested)
                    if any(passage.get(name) is not None for passage in passages):
                        index.filled.add(nested)


def join_indexes(file: SourceFile, groups: Sequence[GroupIndex]) -> FileIndex:
    file.refuse_if_changed()
    lines_before = [0, *accumulate(group.lines for group in groups)]
    for group, last_line in zip(groups, lines_before[1:], strict=True):
        if group.problem:
            raise bad_line(file, last_line, group.problem)
    columns = defaultdict(list)
    for key in sorted({key for group in groups for key in group.keys}):
        columns[key.lower()].append(key)

    def scaled(name: str, counts: Callable[[GroupIndex], Counter[str]]) -> int:
        return sum(counts(g)[name] * g.rows // min(g.rows or 1, _MEASURED_ROWS) for g in groups)

    return FileIndex(
        columns=dict(columns),
        filled=sorted({key.lower() for group in groups for key in group.filled}),
        group_rows=[group.rows for group in groups],
        group_bytes=[group.bytes for group in groups],
        column_bytes={name: scaled(name, lambda group: group.sizes) for name in columns},
        column_values={name: scaled(name, lambda group: group.values) for name in columns},
        lines_before=lines_before[:-1],
    )
