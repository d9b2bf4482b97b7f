"""Zero-copy bridges between Arrow and NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Array = NDArray[Any]
type Columns = dict[str, pa.Array]

# 64-bit offsets, so that no amount of text overflows before it is cut into batches.
TEXT = pa.large_string()


def columns_of(table: pa.Table) -> Columns:
    # A lone chunk is taken as it is, because combining would copy it.
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, TEXT), count)


def text_offsets(texts: pa.Array) -> Array:
    """Where each text starts in the data buffer, and where the last one ends."""
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, texts.offset * 8)


def to_mask(flags: pa.Array) -> Array:
    """Booleans as NumPy, with null as false."""
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def list_lengths(lists: pa.Array) -> Array:
    return np.asarray(lists.value_lengths().fill_null(0), np.int64)


def to_lists(values: pa.Array, lengths: Array, nulls: pa.Array | None = None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=nulls)


def to_matrix(values: Array, lengths: Array, padding: float) -> Array:
    """Ragged rows, given end to end, as a padded matrix at least one column wide."""
    present = np.arange(lengths.max(initial=1)) < lengths[:, None]
    matrix = np.full(present.shape, padding, values.dtype)
    matrix[present] = values
    return matrix


def ranges_of(starts: Array, lengths: Array) -> Array:
    """The runs of consecutive numbers with these starts and lengths, end to end."""
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return np.asarray(shifts + np.arange(lengths.sum()))


def between(ordered: Array, start: int, stop: int) -> Array:
    """The sorted values from `start` up to, but not including, `stop`."""
    low, high = np.searchsorted(ordered, np.array([start, stop], ordered.dtype))
    return ordered[low:high]


def cut_by_weight(weights: Array, limit: int) -> list[range]:
    """Cut a sequence into consecutive runs that each weigh about `limit`, or hold one item."""
    runs = (np.cumsum(weights) - weights // 2) // limit
    starts = np.flatnonzero(np.diff(runs, prepend=-1)).tolist()
    return [range(a, b) for a, b in zip(starts, [*starts[1:], len(weights)], strict=False)]


def row_bytes(table: pa.Table) -> Array:
    """Each row's size. Unlike `nbytes`, it does not depend on how the rows were batched."""
    sizes = np.zeros(len(table), np.int64)
    for column in table.columns:
        sizes += np.concatenate([_value_bytes(chunk) for chunk in column.chunks])
    return sizes


def _value_bytes(values: pa.Array) -> Array:
    if pa.types.is_struct(values.type):
        return np.asarray(np.sum([_value_bytes(field) for field in values.flatten()], axis=0))
    if pa.types.is_list(values.type):
        offsets = values.offsets.to_numpy()
        running = np.concatenate([[0], np.cumsum(_value_bytes(values.flatten()))])
        return np.asarray(np.diff(running[offsets - offsets[0]]) + 4)
    if pa.types.is_string(values.type):
        return np.asarray(pc.binary_length(values), np.int64) + 4
    return np.full(len(values), values.type.byte_width)
