"""The fields of parsed JSON rows: finding out which there are, and taking one's values."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.formats.base import Field, merge_field
from f2llm_pipeline.formats.values import ValueType, conform, from_python
from f2llm_pipeline.recipe.options import MAX_PASSAGES

_DEEPEST_KEY = 4
# An object with more keys than this is a mapping, such as of ids to scores, not a record.
_MOST_NESTED_KEYS = 64
_MEASURED_VALUES = 100
_HOLDS = {str: "text", int: "number", float: "number", bool: "number"}


def note_fields(rows: list[dict[str, Any]], fields: dict[str, Field]) -> None:
    """Add what these rows hold to `fields`. Raises ValueError if they have too many columns."""
    keys = dict.fromkeys(chain.from_iterable(rows))
    if len(keys) + len(fields) > 3 * MAX_PASSAGES:
        raise ValueError("the rows up to here have too many different keys")
    for key in keys:
        _note([key], [row.get(key) for row in rows], False, fields)


def _note(keys: list[str], values: list[Any], is_list: bool, fields: dict[str, Field]) -> None:
    types = set(map(type, values))
    for _ in range(_DEEPEST_KEY):
        if list in types:
            values, is_list = _spread(values)[0], True
            types = set(map(type, values))
    if dict in types and len(keys) < _DEEPEST_KEY:
        objects = [value for value in values if type(value) is dict]
        if len(inner := dict.fromkeys(chain.from_iterable(objects))) <= _MOST_NESTED_KEYS:
            for key in inner:
                _note([*keys, key], [each.get(key) for each in objects], is_list, fields)
            if not (types := types - {dict, type(None)}):
                return
    holds = max((_HOLDS.get(each, "other") for each in types - {type(None)}), default="")
    first = values[:_MEASURED_VALUES]
    size = sum(len(v) if type(v) is str else 8 for v in first) * len(values) // max(1, len(first))
    merge_field(fields, Field([keys], is_list, holds, len(values), size))


def _spread(values: list[Any]) -> tuple[list[Any], Array]:
    """The items of lists end to end, and each one's count. A lone value is a list of one."""
    lists = [v if type(v) is list else () if v is None else (v,) for v in values]
    return list(chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64, len(lists))


def _only_item(value: Any) -> Any:
    while type(value) is list:
        if len(value) > 1:
            raise ValueError(f"a list of {len(value)} stands where one value belongs")
        value = value[0] if value else None
    return value


def _under(values: list[Any], spellings: Iterable[str]) -> list[Any]:
    first, *others = dict.fromkeys(spellings)
    try:
        found = [None if value is None else value.get(first) for value in values]
    except AttributeError:
        raise ValueError(f"a plain value stands where an object with {first!r} belongs") from None
    if others:
        found = [
            a if a is not None else b for a, b in zip(found, _under(values, others), strict=True)
        ]
    return found


def column_of(rows: list[dict[str, Any]], field: Field, value_type: ValueType) -> pa.Array:
    """Raises ValueError or TypeError if a value does not fit the type."""
    values: list[Any] = rows
    lengths = None
    for spellings in zip(*field.spellings, strict=False):
        values = _under(values, spellings)
        if field.is_list and lengths is None and list in set(map(type, values)):
            values, lengths = _spread(values)
        if field.is_list and list in set(map(type, values)):
            values = list(map(_only_item, values))
    return conform(from_python(values, value_type), lengths, value_type)
