"""Moving between Arrow lists and NumPy without touching rows one by one."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def is_numeric(arrow_type: pa.DataType) -> bool:
    types = pa.types
    return types.is_integer(arrow_type) or types.is_floating(arrow_type) or arrow_type == pa.bool_()


def is_listlike(arrow_type: pa.DataType) -> bool:
    return pa.types.is_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type)


def leaf_type(arrow_type: pa.DataType) -> pa.DataType:
    while is_listlike(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type


def lengths_of(lists: pa.Array) -> np.ndarray:
    """Measure each list. A null has the length 0."""
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def lists_from(values: pa.Array, lengths: np.ndarray, nulls_of: pa.Array | None = None) -> pa.Array:
    """Divide values into lists of the given lengths, null wherever `nulls_of` is."""
    mask = nulls_of.is_null() if nulls_of is not None and nulls_of.null_count else None
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), values, mask=mask)


def ranks_within(lengths: np.ndarray) -> np.ndarray:
    """Number the items of lists of these lengths, from 0 in each list."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def bytes_as_lists(text: pa.Array) -> pa.Array:
    """View strings as lists of their bytes, without a copy."""
    validity, offsets, data = text.buffers()
    data = data or pa.py_buffer(b"")
    values = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    return pa.Array.from_buffers(
        pa.list_(pa.uint8()), len(text), [validity, offsets], offset=text.offset, children=[values]
    )


def weight(array: pa.Array) -> int:
    """Count the bytes of an array's values.

    Unlike `nbytes` this adds up to the same total however the rows are cut into arrays, which keeps
    shard boundaries free of the memory budget.
    """
    arrow_type, present = array.type, len(array) - array.null_count
    if not present:
        return 0
    if arrow_type in (pa.string(), pa.binary()):
        return 4 * present + pc.sum(pc.binary_length(array)).as_py()
    if pa.types.is_map(arrow_type):
        pairs = pa.struct([arrow_type.key_field, arrow_type.item_field])
        return weight(array.cast(pa.list_(pairs)))
    if is_listlike(arrow_type):
        return 4 * present * pa.types.is_list(arrow_type) + weight(array.flatten())
    if pa.types.is_struct(arrow_type):
        return sum(map(weight, array.flatten()))
    return present * max(arrow_type.bit_width // 8, 1)


def items_of(array: pa.Array) -> pa.Array:
    """Take the items of lists. Any other array stays as it is."""
    return array.flatten() if is_listlike(array.type) else array


def array_count(arrow_types: Iterable[pa.DataType]) -> int:
    """Count how many arrays hold values of these types. Each has a cost, however few its values."""
    return sum(1 + array_count(t.field(n).type for n in range(t.num_fields)) for t in arrow_types)


def least_row_bytes(arrow_types: Iterable[pa.DataType]) -> int:
    """Count the bytes that a row of these types takes, even if all its values are null."""
    size = 0
    for arrow_type in arrow_types:
        if pa.types.is_struct(arrow_type):
            size += least_row_bytes(field.type for field in arrow_type)
        elif pa.types.is_fixed_size_list(arrow_type):
            size += arrow_type.list_size * least_row_bytes([arrow_type.value_type])
        elif arrow_type.num_buffers > 1:
            is_offset = arrow_type.num_fields or arrow_type.num_buffers > 2
            size += 4 if is_offset else arrow_type.bit_width // 8
    return size
