"""The types of value that layouts ask for, and the many Arrow types that may stand for each."""

import ast
from enum import Enum

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, list_lengths, to_lists


class ValueType(Enum):
    TEXT = "text"
    ID = "a string or an integer"
    SCORE = "a number"
    PASSAGE = "an object with a text"
    TEXTS = "a list of texts"
    IDS = "a list of ids"
    SCORES = "a list of numbers"
    PASSAGES = "a list of objects with a text"


ITEM_TYPES = {
    ValueType.TEXTS: ValueType.TEXT,
    ValueType.IDS: ValueType.ID,
    ValueType.SCORES: ValueType.SCORE,
    ValueType.PASSAGES: ValueType.PASSAGE,
}
PASSAGE_FIELDS = {
    "docid": ValueType.ID,
    "title": ValueType.TEXT,
    "text": ValueType.TEXT,
    "score": ValueType.SCORE,
}
# PyLate's tables sometimes hold a list as its Python source text.
LISTS_AS_TEXT = (ValueType.IDS, ValueType.SCORES)

ValueTypes = dict[str, ValueType]


def arrow_type(value_type: ValueType) -> pa.DataType:
    if value_type in ITEM_TYPES:
        return pa.list_(arrow_type(ITEM_TYPES[value_type]))
    if value_type is ValueType.PASSAGE:
        return pa.struct({name: arrow_type(field) for name, field in PASSAGE_FIELDS.items()})
    return pa.float64() if value_type is ValueType.SCORE else TEXT


def parse_list(text: str) -> object:
    try:
        return orjson.loads(text.replace("'", '"') if '"' not in text else text)
    except orjson.JSONDecodeError:
        pass
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"{text[:40]!r} is not a list") from None


def _is_text(given: pa.DataType) -> bool:
    texts = (pa.string(), TEXT, pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
    return given in texts


def conform(values: pa.Array, value_type: ValueType) -> pa.Array:
    """`values` in their one Arrow type. Raises ValueError or TypeError if they do not fit it."""
    given, wanted = values.type, arrow_type(value_type)
    if given == wanted:
        return values
    if values.null_count == len(values) > 0 or pa.types.is_null(given):
        return pa.nulls(len(values), wanted)
    if pa.types.is_dictionary(given):
        return conform(conform(values.dictionary, value_type).take(values.indices), value_type)
    is_number = pa.types.is_integer(given) or pa.types.is_floating(given)
    if value_type in (ValueType.TEXT, ValueType.ID) and _is_text(given):
        return values.cast(wanted)
    if value_type is ValueType.ID and is_number:
        # pandas stores integers as floats once a column has had a hole.
        return (values.cast(pa.int64()) if pa.types.is_floating(given) else values).cast(wanted)
    if value_type is ValueType.SCORE and (is_number or pa.types.is_decimal(given)):
        return values.cast(wanted)
    if (
        value_type is ValueType.TEXT
        and pa.types.is_floating(given)
        and pc.all(pc.is_nan(values)).as_py()
    ):
        return pa.nulls(len(values), wanted)
    if value_type is ValueType.PASSAGE and pa.types.is_struct(given):
        found = dict(zip(map(str.lower, given.names), values.flatten(), strict=True))
        absent = pa.nulls(len(values))
        fields = [conform(found.get(name, absent), k) for name, k in PASSAGE_FIELDS.items()]
        return pa.StructArray.from_arrays(fields, fields=list(wanted))
    if value_type in LISTS_AS_TEXT and _is_text(given):
        lists = [parse_list(text) if text else None for text in values.cast(TEXT).to_pylist()]
        return conform(pa.array(lists), value_type)
    if value_type in ITEM_TYPES and hasattr(given, "value_type"):
        items = conform(values.flatten(), ITEM_TYPES[value_type])
        return to_lists(items, list_lengths(values), values.is_null())
    if len(values) == 0 and value_type is not ValueType.TEXT:
        return pa.nulls(0, wanted)
    raise TypeError(f"it holds {given}")
