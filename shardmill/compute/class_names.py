"""Stored class numbers as their names."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


def names_array(classes: Sequence[str | int]) -> pa.Array:
    """A column's classes by number. They are text unless all are integers."""
    is_text = any(isinstance(name, str) for name in classes)
    return pa.array(list(map(str, classes)), pa.string()) if is_text else pa.array(classes)


def named(numbers: pa.Array, names: pa.Array | None) -> pa.Array:
    """Class numbers, alone or in lists, as their names. A token without a tag gets null."""
    if names is None:
        return numbers
    if pa.types.is_list(numbers.type):
        items = named(numbers.values, names)
        return pa.ListArray.from_arrays(numbers.offsets, items, mask=numbers.is_null())
    return names.take(pc.if_else(pc.less(numbers, 0), None, numbers))
