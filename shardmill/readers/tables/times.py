"""Timestamps at any depth of a column, and which unit can hold them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}


def timestamps(values: pa.Array) -> Iterator[pa.Array]:
    """Yields each array of timestamps within a column."""
    if pa.types.is_timestamp(values.type):
        yield values
    elif pa.types.is_struct(values.type):
        for field in values.flatten():
            yield from timestamps(field)
    elif values.type.num_fields and hasattr(values, "values"):  # a list or a map
        yield from timestamps(values.values)


def ticks(times: pa.Array) -> np.ndarray:
    return times.view(pa.int64()).fill_null(0).to_numpy()


def is_beyond_nanoseconds(times: pa.Array) -> bool:
    return bool((np.abs(ticks(times)) > (2**63 - 1) // _NANOSECONDS[times.type.unit]).any())


def needs_nanoseconds(times: pa.Array) -> bool:
    return times.type.unit == "ns" and bool((ticks(times) % 1000).any())


def in_microseconds(kind: pa.DataType) -> pa.DataType:
    """`kind` with microseconds wherever it has nanoseconds."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, in_microseconds(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(in_microseconds(kind.value_type))
    is_fine = pa.types.is_timestamp(kind) and kind.unit == "ns"
    return pa.timestamp("us", kind.tz) if is_fine else kind
