"""The kinds of column that layouts ask for, and the many Arrow types that may stand for each."""

import ast
from enum import Enum

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.arrays import TEXT, list_lengths, to_lists


class Kind(Enum):
    TEXT = "text"
    ID = "a string or an integer"
    SCORE = "a number"
    PASSAGE = "an object with a text"
    TEXTS = "a list of texts"
    IDS = "a list of ids"
    SCORES = "a list of numbers"
    PASSAGES = "a list of objects with a text"


ITEM_KINDS = {
    Kind.TEXTS: Kind.TEXT,
    Kind.IDS: Kind.ID,
    Kind.SCORES: Kind.SCORE,
    Kind.PASSAGES: Kind.PASSAGE,
}
PASSAGE_FIELDS = {"docid": Kind.ID, "title": Kind.TEXT, "text": Kind.TEXT, "score": Kind.SCORE}
# PyLate's tables sometimes hold a list as its Python source text.
LISTS_AS_TEXT = (Kind.IDS, Kind.SCORES)

Kinds = dict[str, Kind]
Columns = dict[str, pa.Array]


def arrow_type(kind: Kind) -> pa.DataType:
    if kind in ITEM_KINDS:
        return pa.list_(arrow_type(ITEM_KINDS[kind]))
    if kind is Kind.PASSAGE:
        return pa.struct({name: arrow_type(field) for name, field in PASSAGE_FIELDS.items()})
    return pa.float64() if kind is Kind.SCORE else TEXT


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


def conform(values: pa.Array, kind: Kind) -> pa.Array:
    """`values` in the one Arrow type of `kind`. Raises ValueError or TypeError if they differ."""
    given, wanted = values.type, arrow_type(kind)
    if given == wanted:
        return values
    if values.null_count == len(values) > 0 or pa.types.is_null(given):
        return pa.nulls(len(values), wanted)
    if pa.types.is_dictionary(given):
        return conform(conform(values.dictionary, kind).take(values.indices), kind)
    is_number = pa.types.is_integer(given) or pa.types.is_floating(given)
    if kind in (Kind.TEXT, Kind.ID) and _is_text(given):
        return values.cast(wanted)
    if kind is Kind.ID and is_number:
        # pandas stores integers as floats once a column has had a hole.
        return (values.cast(pa.int64()) if pa.types.is_floating(given) else values).cast(wanted)
    if kind is Kind.SCORE and (is_number or pa.types.is_decimal(given)):
        return values.cast(wanted)
    if kind is Kind.TEXT and pa.types.is_floating(given) and pc.all(pc.is_nan(values)).as_py():
        return pa.nulls(len(values), wanted)
    if kind is Kind.PASSAGE and pa.types.is_struct(given):
        found = dict(zip(map(str.lower, given.names), values.flatten(), strict=True))
        absent = pa.nulls(len(values))
        fields = [conform(found.get(name, absent), k) for name, k in PASSAGE_FIELDS.items()]
        return pa.StructArray.from_arrays(fields, fields=list(wanted))
    if kind in LISTS_AS_TEXT and _is_text(given):
        lists = [parse_list(text) if text else None for text in values.cast(TEXT).to_pylist()]
        return conform(pa.array(lists), kind)
    if kind in ITEM_KINDS and hasattr(given, "value_type"):
        items = conform(values.flatten(), ITEM_KINDS[kind])
        return to_lists(items, list_lengths(values), values.is_null())
    if len(values) == 0 and kind is not Kind.TEXT:
        return pa.nulls(0, wanted)
    raise TypeError(f"it holds {given}")
