"""Picking rows from a batch, many times over."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def taker(rows: pa.RecordBatch) -> Callable[[np.ndarray], pa.RecordBatch]:
    """A function from indices to those rows, in buffers of their own.

    Arrow takes a list item by item but a binary value in one copy, so lists of numbers are
    taken as the bytes that they are.
    """
    widths = [_item_width(array) for array in rows.columns]
    if not any(widths):
        return lambda indices: pc.take(rows, pa.array(indices), boundscheck=False)
    pairs = zip(rows.columns, widths, strict=True)
    arrays = [_as_binary(array, width) if width else array for array, width in pairs]
    stand_in, schema = pa.RecordBatch.from_arrays(arrays, rows.schema.names), rows.schema

    def take(indices: np.ndarray) -> pa.RecordBatch:
        taken = pc.take(stand_in, pa.array(indices), boundscheck=False).columns
        for place, width in enumerate(widths):
            if width:
                taken[place] = _as_lists(taken[place], width, schema.field(place).type)
        return pa.RecordBatch.from_arrays(taken, schema=schema)

    return take


def _item_width(array: pa.Array) -> int:
    """The bytes in an item of a list of numbers with no nulls, and 0 for any other array."""
    if not pa.types.is_list(array.type) or array.null_count:
        return 0
    items = array.values
    is_number = pa.types.is_integer(items.type) or pa.types.is_floating(items.type)
    usable = is_number and not items.null_count and not items.offset
    return items.type.byte_width if usable and 0 < items.nbytes < 2**31 else 0


def _as_binary(lists: pa.Array, width: int) -> pa.Array:
    offsets = pa.py_buffer(lists.offsets.to_numpy() * np.int32(width))
    return pa.Array.from_buffers(
        pa.binary(), len(lists), [None, offsets, lists.values.buffers()[1]]
    )


def _as_lists(binary: pa.Array, width: int, arrow_type: pa.DataType) -> pa.Array:
    _, byte_offsets, data = binary.buffers()
    offsets = np.frombuffer(byte_offsets, np.int32, len(binary) + 1) // np.int32(width)
    items = pa.Array.from_buffers(arrow_type.value_type, int(offsets[-1]), [None, data])
    return pa.Array.from_buffers(
        arrow_type, len(binary), [None, pa.py_buffer(offsets)], children=[items]
    )
