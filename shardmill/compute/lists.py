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
    """Each list's length, and 0 for a null."""
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def lists_from(values: pa.Array, lengths: np.ndarray, nulls_of: pa.Array | None = None) -> pa.Array:
    """Lists of the given lengths, null wherever `nulls_of` is."""
    mask = nulls_of.is_null() if nulls_of is not None and nulls_of.null_count else None
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), values, mask=mask)


def ranks_within(lengths: np.ndarray) -> np.ndarray:
    """For each item of all the lists, its position in its own list."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def bytes_as_lists(text: pa.Array) -> pa.Array:
    """Strings as lists of their bytes, without a copy."""
    validity, offsets, data = text.buffers()
    data = data or pa.py_buffer(b"")
    values = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    return pa.Array.from_buffers(
        pa.list_(pa.uint8()), len(text), [validity, offsets], offset=text.offset, children=[values]
    )


def weight(array: pa.Array) -> int:
    """The bytes of an array's values.

    Unlike `nbytes` this adds up to the same total however the rows are cut into arrays, which
    keeps shard boundaries free of the memory budget.
    """
    kind, present = array.type, len(array) - array.null_count
    if not present:
        return 0
    if kind in (pa.string(), pa.binary()):
        return 4 * present + pc.sum(pc.binary_length(array)).as_py()
    if pa.types.is_map(kind):
        return weight(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_listlike(kind):
        return 4 * present * pa.types.is_list(kind) + weight(array.flatten())
    if pa.types.is_struct(kind):
        return sum(map(weight, array.flatten()))
    return present * max(kind.bit_width // 8, 1)


def items_of(array: pa.Array) -> pa.Array:
    """The items of lists, or any other array as it is."""
    return array.flatten() if is_listlike(array.type) else array


def array_count(kinds: Iterable[pa.DataType]) -> int:
    """How many arrays hold values of these types. Each has a cost, however few its values."""
    return sum(1 + array_count(t.field(n).type for n in range(t.num_fields)) for t in kinds)


def least_row_bytes(kinds: Iterable[pa.DataType]) -> int:
    """What a row of these types takes, even if all its values are null."""
    size = 0
    for kind in kinds:
        if pa.types.is_struct(kind):
            size += least_row_bytes(field.type for field in kind)
        elif pa.types.is_fixed_size_list(kind):
            size += kind.list_size * least_row_bytes([kind.value_type])
        elif kind.num_buffers > 1:
            is_offset = kind.num_fields or kind.num_buffers > 2
            size += 4 if is_offset else kind.bit_width // 8
    return size
