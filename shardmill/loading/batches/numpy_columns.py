"""A window's Arrow columns as NumPy arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error


def numbers(name: str, column: pa.ChunkedArray, dtype: np.dtype, margin: int = 0) -> np.ndarray:
    """A column's numbers, flat, with `margin` zeros at each end.

    They keep their stored type, as that takes least memory, but all of them fit `dtype`.
    """
    if pa.types.is_fixed_size_list(column.type):
        if column.null_count:
            blank = pa.scalar([None] * column.type.list_size, column.type)
            column = column.fill_null(blank)
        return numbers(name, pc.list_flatten(column), dtype, margin)
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        column = _parsed(name, column, dtype)
    if column.null_count:
        if dtype.kind != "f":
            raise Error(
                f"Column {name!r} has a null, which {dtype} cannot hold. Pass "
                f'cast={{{name!r}: "float32"}} to get NaN, or leave it out with columns=[...].'
            )
        if not pa.types.is_floating(column.type):
            column = column.cast(pa.float64(), safe=False)
    zeros = pa.repeat(pa.scalar(False).cast(pa.int8()).cast(column.type), margin)
    values = pa.concat_arrays([zeros, *column.chunks, zeros]).to_numpy(zero_copy_only=False)
    if not np.can_cast(values.dtype, dtype):
        _check_range(name, values, dtype)
    return values


def joined(column: pa.ChunkedArray) -> pa.Array:
    """One array, with offsets wide enough for a window of any size."""
    wide = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(column.type)
    return (column.cast(wide) if wide else column).combine_chunks()


def _parsed(name: str, column: pa.ChunkedArray, dtype: np.dtype) -> pa.ChunkedArray:
    try:
        if pa.types.is_temporal(column.type):
            return column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return column.cast(pa.float64() if dtype.kind == "f" else pa.from_numpy_dtype(dtype))
    except pa.ArrowException as error:
        raise Error(
            f"Column {name!r} cannot be cast to {dtype}: {error}. Convert it in a transform."
        ) from None


def _check_range(name: str, values: np.ndarray, dtype: np.dtype) -> None:
    if dtype.kind == "b":
        return
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
        values = values[np.isfinite(values)]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for extreme in (values.min(initial=0).item(), values.max(initial=0).item()):
        if not low <= extreme <= high:
            raise Error(
                f"Column {name!r} holds {extreme}, which {dtype} cannot hold. Cast it to a "
                "wider type."
            )
