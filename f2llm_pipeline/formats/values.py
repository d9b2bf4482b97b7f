"""The types of value that layouts ask for, from the many Arrow types that may stand for each."""

import ast
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, list_lengths, to_lists, to_mask

# A list that was stored as its JSON, Python or NumPy text.
_QUOTED_OR_BARE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,'"]++""", re.DOTALL)
_TEXT_TYPES = (
    pa.string(),
    TEXT,
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)


class ValueType(Enum):
    TEXT = "one text"
    TEXTS = "a text or a list of texts"
    IDS = "an id or a list of ids"
    NUMBERS = "a number or a list of numbers"


type ValueTypes = dict[str, ValueType]


def is_list_type(given: pa.DataType) -> bool:
    return hasattr(given, "value_field")


def kind_of(given: pa.DataType) -> str:
    """What `Field.holds` calls an Arrow type."""
    if pa.types.is_dictionary(given):
        return kind_of(given.value_type)
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    if any(is_kind(given) for is_kind in numbers):
        return "number"
    return "text" if given in _TEXT_TYPES else "" if pa.types.is_null(given) else "other"


def leaves(
    fields: Iterable[pa.Field], keys: tuple[str, ...] = (), is_list: bool = False
) -> Iterator[tuple[tuple[str, ...], bool, pa.DataType]]:
    """Each plain value in a schema, in Parquet's order: its keys, if it is in a list, its type."""
    for each in fields:
        given, listed = getattr(each.type, "storage_type", each.type), is_list
        while is_list_type(given):
            given, listed = getattr(given.value_type, "storage_type", given.value_type), True
        if pa.types.is_map(given):
            yield from leaves([given.key_field, given.item_field], (*keys, each.name), True)
        elif pa.types.is_struct(given):
            yield from leaves(given, (*keys, each.name), listed)
        else:
            yield (*keys, each.name), listed, given


def nested_values(values: pa.Array, keys: Sequence[str]) -> tuple[pa.Array, Array | None]:
    """The plain values under the keys, end to end, and if they lie in lists, each row's count."""
    lengths = None
    for key in (*keys, None):
        while is_list_type(values.type):
            inner = list_lengths(values)
            if lengths is None:
                values, lengths = values.flatten(), inner
            else:
                values = one_each(values.flatten(), inner)
        if key is not None:
            values = pc.struct_field(values, [key])
    return values, lengths


def one_each(values: pa.Array, lengths: Array) -> pa.Array:
    if lengths.max(initial=0) > 1:
        raise ValueError(f"a list of {lengths.max()} stands where one value belongs")
    return values.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def parse_list(text: str) -> list[Any]:
    """Raises ValueError if the text is not a flat list."""
    try:
        # Quick, and enough for nearly all lists of numbers and ids.
        items = orjson.loads(
            text.replace("'", '"') if '"' not in text and "\\" not in text else text
        )
    except orjson.JSONDecodeError:
        inner = text.strip()[1:-1]
        items = [python_literal(item) for item in _QUOTED_OR_BARE.findall(inner)]
    if not (text.rstrip().endswith("]") and type(items) is list):
        raise ValueError(f"{text[:40]!r} is not a list")
    return items


def python_literal(text: str) -> Any:
    try:
        return None if text in ("nan", "NaN", "null") else ast.literal_eval(text)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        raise ValueError(f"{text[:40]!r} in a list is neither a number nor a quoted text") from None


def from_python(values: list[Any], value_type: ValueType) -> pa.Array:
    """Plain values of mixed types, as text or numbers."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pa.array(values, TEXT)
    if value_type is ValueType.NUMBERS and types <= {int, float}:
        return pa.array(
            values if int not in types else [v and float(v) for v in values], pa.float64()
        )
    return pa.array([_as_text(value, value_type) for value in values], TEXT)


def _as_text(value: Any, value_type: ValueType) -> str | None:
    if value is None or value != value:  # pandas writes a hole as NaN
        return None
    if type(value) is float:
        return str(int(value)) if value.is_integer() else repr(value)
    if type(value) is bool and value_type is ValueType.NUMBERS:
        return str(int(value))
    if type(value) not in (str, int):
        raise ValueError(f"it holds {reprlib.repr(value)}")
    return str(value)


def _texts(values: pa.Array) -> pa.Array:
    if values.type == TEXT:
        return values
    if pa.types.is_dictionary(values.type):
        return _texts(values.dictionary).take(values.indices)
    if pa.types.is_floating(values.type):
        return from_python(values.to_pylist(), ValueType.TEXT)
    if pa.types.is_boolean(values.type) or kind_of(values.type) == "other":
        raise TypeError(f"it holds {values.type}")
    return values.cast(TEXT)


def _numbers(values: pa.Array) -> pa.Array:
    if kind_of(values.type) != "text":
        return values.cast(pa.float64(), safe=False)
    words = pc.utf8_lower(pc.utf8_trim_whitespace(_texts(values)))
    for word, number in (("true", "1"), ("false", "0"), ("", None)):
        words = pc.if_else(pc.equal(words, word), pa.scalar(number, TEXT), words)
    return words.cast(pa.float64())


def conform(values: pa.Array, lengths: Array | None, value_type: ValueType) -> pa.Array:
    """One Arrow type for each `ValueType`. Raises ValueError or TypeError if the values differ."""
    if value_type is ValueType.TEXT:
        return _texts(values if lengths is None else one_each(values, lengths))
    may_be_lists = lengths is None and value_type is not ValueType.TEXTS
    if may_be_lists and kind_of(values.type) == "text" and _starts_lists(_texts(values)):
        lists = [parse_list(text) if text else [] for text in _texts(values).to_pylist()]
        values = from_python(list(chain.from_iterable(lists)), value_type)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    items = _numbers(values) if value_type is ValueType.NUMBERS else _texts(values)
    if lengths is None:
        items, lengths = items.drop_null(), to_mask(items.is_valid()).astype(np.int64)
    return to_lists(items, lengths)


def _starts_lists(texts: pa.Array) -> bool:
    return bool(pc.any(pc.starts_with(texts, "[")).as_py())
