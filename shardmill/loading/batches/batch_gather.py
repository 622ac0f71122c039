"""Gathering batches from a window's columns, whole and several at a time.

Each kind of column gives, for each of its keys, that key's value in each of some batches. The
values are new memory or disjoint slices of it, never the window's buffer, so batches are safe to
keep and to change.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kinds.kind import ColumnKind
from shardmill.loading.batches import numpy_columns
from shardmill.loading.batches.buffer import WindowBuffer
from shardmill.loading.batches.output import Output
from shardmill.loading.planning.ranges import bounds_of, expand

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class BatchRows:
    """The rows that some batches are made of. Batch i has `rows[bounds[i]:bounds[i + 1]]`.

    When packing, `packs` has the number of rows in each packed row, and `pack_bounds` divides those
    among the batches. Where rows are cut, `trims` holds the range of each that is wanted.
    """

    rows: np.ndarray
    bounds: np.ndarray
    packs: np.ndarray | None = None
    pack_bounds: np.ndarray | None = None
    trims: np.ndarray | None = None

    @cached_property
    def slices(self) -> list[slice]:
        bounds = self.bounds.tolist()
        return list(map(slice, bounds, bounds[1:]))

    @cached_property
    def _is_even(self) -> bool:
        sizes = self.bounds[1:] - self.bounds[:-1]
        return bool(sizes.min() == sizes.max() > 0)

    def split(self, values: np.ndarray | list) -> Iterable:
        """Divides values, of which there is one for each row, among the batches."""
        if isinstance(values, np.ndarray) and self._is_even:
            return values.reshape(len(self.bounds) - 1, self.bounds[1], *values.shape[1:])
        return map(values.__getitem__, self.slices)


class LoadedColumn(ABC):
    """A window's column in memory. It is given its rows in lots, closed, and then gathered from."""

    @abstractmethod
    def add(self, column: pa.ChunkedArray) -> None:
        """Adds the next lot of rows. No block is divided between its chunks."""

    @abstractmethod
    def close(self, blocks: np.ndarray) -> None:
        """Ends the column, whose block i has the rows from `blocks[i]` to `blocks[i + 1]`."""

    @abstractmethod
    def gather(self, wanted: BatchRows) -> list[Iterable]: ...


class Dense(LoadedColumn):
    """A column of numbers, labels or tensors, whose rows all have one shape.

    Its rows are laid end to end. They are often so small that finding each in its block would
    take longer than that copy.
    """

    def __init__(self, name: str, output: Output, buffer: WindowBuffer, rows: int) -> None:
        assert output.dtype is not None
        self._dtype, self._shape = output.dtype, (rows, *output.shape)
        self._numbers = numpy_columns.FlatNumbers(name, output.dtype, buffer, prod(self._shape))
        self.size = prod(self._shape) * output.dtype.itemsize

    def add(self, column: pa.ChunkedArray) -> None:
        self._numbers.add(column)

    def close(self, blocks: np.ndarray) -> None:
        pass

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        taken = self._numbers.values.reshape(self._shape).take(wanted.rows, axis=0, mode="clip")
        return [wanted.split(taken.astype(self._dtype, copy=False))]


class Lists(LoadedColumn):
    """A column of lists, whose steps have `shape`. Row i has steps `_bounds[i]` to the next."""

    def __init__(
        self, name: str, dtype: np.dtype, buffer: WindowBuffer, shape: tuple[int, ...] = ()
    ) -> None:
        self._buffer, self._shape = buffer, shape
        self._numbers = numpy_columns.Numbers(name, dtype, buffer)
        self._lengths = [np.zeros(0, np.int32)]

    def add(self, column: pa.ChunkedArray) -> None:
        self._lengths.append(numpy_columns.lengths(column))
        self._numbers.add(pc.list_flatten(column))

    def close(self, blocks: np.ndarray) -> None:
        self._bounds, self._lengths = bounds_of(np.concatenate(self._lengths)), []
        self._shifts = self._numbers.close(self._bounds[blocks[:-1]] * prod(self._shape))
        numbers = np.arange(len(blocks) - 1, dtype=np.min_scalar_type(len(blocks)))
        self._block_of = numbers.repeat(blocks[1:] - blocks[:-1])
        self._stored = self._numbers.stored
        self._step_bytes = self._stored.itemsize * prod(self._shape)

    def _locate(self, wanted: BatchRows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's offset in the buffer, and its length."""
        starts = self._bounds.take(wanted.rows)
        offsets = starts * self._step_bytes + self._shifts.take(self._block_of.take(wanted.rows))
        return offsets, self._bounds[1:].take(wanted.rows) - starts


class MultiHot(Lists):
    """A column of lists of labels, which a batch holds as a flag for each class."""

    def __init__(self, name: str, dtype: np.dtype, classes: int, buffer: WindowBuffer) -> None:
        super().__init__(name, np.dtype(np.int64), buffer)
        self._dtype, self._classes = dtype, classes

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        """Makes each batch only when it is wanted, as flags can be far larger than the lists."""
        return [map(self._flags, *map(wanted.split, self._locate(wanted)))]

    def _flags(self, offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        places = expand(offsets // self._step_bytes, lengths)
        labels = self._buffer.bytes.view(self._stored)[places].astype(np.int64)
        flags = np.zeros((len(lengths), self._classes), self._dtype)
        flags[np.repeat(np.arange(len(lengths)), lengths), labels] = 1
        return flags


class Strings(Lists):
    """A column of text or files, which is held as lists of bytes and a batch has as a list."""

    TYPES: ClassVar = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}

    def __init__(
        self, name: str, kind: type[ColumnKind], arrow_type: pa.DataType, buffer: WindowBuffer
    ) -> None:
        super().__init__(name, _BYTE, buffer)
        self._name, self._kind, self._type = name, kind, self.TYPES[arrow_type]
        self._valid: list[pa.Array] = []

    def add(self, column: pa.ChunkedArray) -> None:
        contents = []
        for chunk in filter(len, column.chunks):
            _, offsets, content = chunk.buffers()
            bounds = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
            start, size = int(bounds[0]), int(bounds[-1] - bounds[0])
            contents.append(pa.Array.from_buffers(pa.uint8(), size, [None, content], 0, start))
            self._lengths.append(bounds[1:] - bounds[:-1])
        self._numbers.add(pa.chunked_array(contents, pa.uint8()))
        self._valid.append(column.is_valid().combine_chunks())

    def close(self, blocks: np.ndarray) -> None:
        super().close(blocks)
        self._valid = [pa.concat_arrays(self._valid)]

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        rows = len(wanted.rows)
        _, offsets, content = self._buffer.runs(*self._locate(wanted)).copy(0, rows).buffers()
        valid = self._valid[0].take(wanted.rows).buffers()[1]
        taken = pa.Array.from_buffers(self._type, rows, [valid, offsets, content])
        return [wanted.split(self._kind.to_python(self._name, taken))]


class ArrowValues(LoadedColumn):
    """A column of times, nested values or any other type, which a batch holds as a list.

    Only Arrow knows their layouts, so they are copied to an array beside the buffer.
    """

    def __init__(self, name: str, kind: type[ColumnKind]) -> None:
        self._name, self._kind = name, kind
        self._chunks: list[pa.Array] = []

    def add(self, column: pa.ChunkedArray) -> None:
        self._chunks += column.chunks or [pa.nulls(0, column.type)]

    def close(self, blocks: np.ndarray) -> None:
        self._values, self._chunks = pa.concat_arrays(self._chunks), []

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        taken = self._values.take(wanted.rows)
        return [wanted.split(self._kind.to_python(self._name, taken))]
