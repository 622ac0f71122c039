"""A window's Arrow columns as NumPy arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.dtypes import numpy_dtype
from shardmill.base.errors import Error
from shardmill.loading.batches.memory import Memory


class Numbers:
    """A column's numbers, flat, collected a lot at a time.

    They keep their stored type, as that takes least memory, but all of them fit `dtype`.
    """

    def __init__(self, name: str, dtype: np.dtype, memory: Memory) -> None:
        self._name, self._dtype, self._memory = name, dtype, memory
        self.values = self._room = np.zeros(0, bool)  # which widens to any type

    def add(self, column: pa.ChunkedArray, share: float) -> None:
        """Adds the next lot of rows, with which about `share` of the column has come."""
        column = _numeric(self._name, column, self._dtype)
        if chunks := list(map(_as_numpy, column.chunks)):
            start = len(self.values)
            self.extend(chunks, share)
            if not np.can_cast(self.values.dtype, self._dtype):
                _check_range(self._name, self.values[start:], self._dtype)

    def extend(self, arrays: list[np.ndarray], share: float = 1) -> None:
        start, dtype = len(self.values), np.promote_types(self.values.dtype, arrays[0].dtype)
        stop = start + sum(map(len, arrays))
        if stop > len(self._room) or dtype != self._room.dtype:
            self._room = self._memory.take(max(stop, int(stop / share)), dtype)
            self._room[:start] = self.values
        np.concatenate(arrays, out=self._room[start:stop])
        self.values = self._room[:stop]


def lengths(column: pa.ChunkedArray) -> np.ndarray:
    """Returns the length of each list. A null is empty."""
    found = pc.list_value_length(column)
    return _as_numpy((found.fill_null(0) if found.null_count else found).combine_chunks())


def _as_numpy(array: pa.Array) -> np.ndarray:
    """Views an array without `to_numpy`, whose import of pandas would cost 0.5 s."""
    if array.null_count or not len(array) or pa.types.is_boolean(array.type):
        return array.to_numpy(zero_copy_only=False)
    dtype = numpy_dtype(array.type)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _cast_to_nan(name: str, column: pa.ChunkedArray) -> str:
    """Advises a cast that makes nulls NaN, unless it would round these values."""
    ends = pc.min_max(column).as_py().values()
    if any(abs(end or 0) > 2**53 for end in ends):
        return ""
    return f' If no value has over 15 digits, cast={{{name!r}: "float64"}} gives NaN for it.'


def _numeric(name: str, column: pa.ChunkedArray, dtype: np.dtype) -> pa.ChunkedArray:
    """Flattens a column to numbers, with nulls only where NumPy makes them NaN."""
    if pa.types.is_fixed_size_list(column.type):
        if column.null_count:
            blank = pa.scalar([None] * column.type.list_size, column.type)
            column = column.fill_null(blank)
        return _numeric(name, pc.list_flatten(column), dtype)
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        column = _parsed(name, column, dtype)
    if column.null_count:
        if dtype.kind != "f":
            raise Error(
                f"Column {name!r} has a null, which {dtype} cannot hold. Give it a `missing` "
                "value in params.yaml, or leave it out with columns=[...]."
                + _cast_to_nan(name, column)
            )
        if not pa.types.is_floating(column.type):
            column = column.cast(pa.float64(), safe=False)
    return column


def joined(lots: list[pa.ChunkedArray]) -> pa.Array:
    """Joins lots into one array, with offsets wide enough for a window of any size."""
    column = pa.chunked_array([chunk for lot in lots for chunk in lot.chunks], lots[0].type)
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
