"""A window's Arrow columns as numbers in its buffer."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.dtypes import numpy_dtype
from shardmill.base.errors import Error
from shardmill.loading.batches.buffer import WindowBuffer
from shardmill.loading.planning.ranges import bounds_of


class _Stretch(NamedTuple):
    """Numbers that lie side by side in the buffer."""

    offset: int
    size: int
    dtype: np.dtype


class FlatNumbers:
    """A column's `count` numbers, copied end to end into the buffer.

    They keep their stored type, as that takes least memory, but all of them fit `dtype`.
    """

    def __init__(self, name: str, dtype: np.dtype, buffer: WindowBuffer, count: int) -> None:
        self._name, self._dtype, self._buffer, self._count = name, dtype, buffer, count
        self._filled = _Stretch(0, 0, np.dtype(bool))  # which widens to any type

    @property
    def values(self) -> np.ndarray:
        return self._buffer.view(*self._filled)

    def add(self, column: pa.ChunkedArray) -> None:
        """Adds the next lot of rows."""
        column = _numeric(self._name, column, self._dtype)
        offset, start, before = self._filled
        dtype = np.promote_types(before, numpy_dtype(column.type))
        if not start or dtype != before:
            offset = self._buffer.reserve(self._count * dtype.itemsize)
            self._buffer.view(offset, start, dtype)[:] = self.values
        self._filled = _Stretch(offset, start + len(column), dtype)
        if len(column):
            np.concatenate(list(map(_as_numpy, column.chunks)), out=self.values[start:])
        if not np.can_cast(dtype, self._dtype):
            _check_range(self._name, self.values[start:], self._dtype)


class Numbers:
    """A column's numbers, in a stretch of the buffer for each chunk, which stays where it lies.

    They too keep their stored type.
    """

    def __init__(self, name: str, dtype: np.dtype, buffer: WindowBuffer) -> None:
        self._name, self._dtype, self._buffer = name, dtype, buffer
        self._stretches: list[_Stretch] = []
        self.stored = dtype

    def add(self, column: pa.ChunkedArray) -> None:
        """Adds the next lot of rows."""
        column = _numeric(self._name, column, self._dtype)
        dtype = numpy_dtype(column.type)
        may_not_fit = not np.can_cast(dtype, self._dtype)
        for chunk in filter(len, column.chunks):
            stretch = _Stretch(self._place(chunk, dtype), len(chunk), dtype)
            self._stretches.append(stretch)
            if may_not_fit:
                _check_range(self._name, self._buffer.view(*stretch), self._dtype)

    def close(self, firsts: np.ndarray) -> np.ndarray:
        """Settles the `stored` type, and finds each block's numbers, which start at `firsts`.

        Number n then lies at the byte `n * stored.itemsize`, plus the shift returned for its block.
        """
        stretches, self._stretches = self._stretches, []
        if not stretches:
            return np.zeros_like(firsts)
        self.stored = np.result_type(*{stretch.dtype for stretch in stretches})
        bounds = bounds_of([stretch.size for stretch in stretches])[:-1]
        shifts = np.array(list(map(self._as_stored, stretches))) - bounds * self.stored.itemsize
        return shifts[np.searchsorted(bounds, firsts, "right") - 1]

    def _place(self, chunk: pa.Array, dtype: np.dtype) -> int:
        if dtype.kind == "b" or chunk.null_count:  # Arrow holds both as bits
            return self._buffer.append(_as_numpy(chunk))
        width = dtype.itemsize
        return self._buffer.place(chunk.buffers()[1], chunk.offset * width, len(chunk) * width)

    def _as_stored(self, stretch: _Stretch) -> int:
        """Whole numbers become floats in lots that have a null, and so must in the others."""
        if stretch.dtype == self.stored:
            return stretch.offset
        return self._buffer.append(self._buffer.view(*stretch).astype(self.stored))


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
