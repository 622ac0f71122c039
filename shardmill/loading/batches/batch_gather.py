"""Gathering batches from a window's columns, whole and several at a time.

Each kind of column gives, for each of its keys, that key's value in each of some batches. The
values are new memory or disjoint slices of it, so batches are safe to keep and to change.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kinds.kind import ColumnKind
from shardmill.loading.batches import numpy_columns
from shardmill.loading.batches.memory import Memory
from shardmill.loading.batches.output import Output
from shardmill.loading.planning.partitions import trimmed
from shardmill.loading.planning.ranges import bounds_of, expand


@dataclass(frozen=True)
class BatchRows:
    """The rows that some batches are made of. Batch i has `rows[bounds[i]:bounds[i + 1]]`.

    When packing, `packs` likewise divides among the batches the number of rows in each packed row.
    Where rows are cut, `trims` holds the range of each that is wanted.
    """

    rows: np.ndarray
    bounds: np.ndarray
    packs: "BatchRows | None" = None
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
    def add(self, column: pa.ChunkedArray, share: float) -> None:
        """Adds the next lot of rows, with which about `share` of the window has come."""

    @abstractmethod
    def close(self, rows: int) -> None: ...

    @abstractmethod
    def gather(self, wanted: BatchRows) -> list[Iterable]: ...


class Dense(LoadedColumn):
    """A column of numbers, labels or tensors, whose rows all have one shape."""

    def __init__(self, name: str, output: Output, memory: Memory) -> None:
        assert output.dtype is not None
        self._dtype, self._shape = output.dtype, output.shape
        self._numbers = numpy_columns.Numbers(name, output.dtype, memory)

    def add(self, column: pa.ChunkedArray, share: float) -> None:
        self._numbers.add(column, share)

    def close(self, rows: int) -> None:
        self._values = self._numbers.values.reshape(rows, *self._shape)

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        taken = self._values.take(wanted.rows, axis=0, mode="clip")
        return [wanted.split(taken.astype(self._dtype, copy=False))]


class PythonValues(LoadedColumn):
    """A column of text, files or nested values, which a batch holds as a list."""

    def __init__(self, name: str, kind: type[ColumnKind]) -> None:
        self._name, self._kind = name, kind
        self._lots: list[pa.ChunkedArray] = []

    def add(self, column: pa.ChunkedArray, share: float) -> None:
        self._lots.append(column)

    def close(self, rows: int) -> None:
        self._values, self._lots = numpy_columns.joined(self._lots), []

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        taken = self._values.take(wanted.rows)
        return [wanted.split(self._kind.to_python(self._name, taken))]


class _Lists(LoadedColumn):
    """A column of lists. Row i has items `_bounds[i]` to `_bounds[i + 1]` of `_numbers`."""

    def __init__(self, name: str, dtype: np.dtype, memory: Memory) -> None:
        self._numbers = numpy_columns.Numbers(name, dtype, memory)
        self._lengths: list[np.ndarray] = []

    def add(self, column: pa.ChunkedArray, share: float) -> None:
        self._lengths.append(numpy_columns.lengths(column))
        self._numbers.add(pc.list_flatten(column), share)

    def close(self, rows: int) -> None:
        self._bounds, self._lengths = bounds_of(np.concatenate(self._lengths)), []

    def _locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's first item, and its length."""
        starts = self._bounds.take(rows)
        return starts, self._bounds[1:].take(rows) - starts


class MultiHot(_Lists):
    """A column of lists of labels, which a batch holds as a flag for each class."""

    def __init__(self, name: str, dtype: np.dtype, classes: int, memory: Memory) -> None:
        super().__init__(name, np.dtype(np.int64), memory)
        self._dtype, self._classes = dtype, classes

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        """Makes each batch only when it is wanted, as flags can be far larger than the lists."""
        return [map(self._flags, wanted.split(wanted.rows))]

    def _flags(self, rows: np.ndarray) -> np.ndarray:
        starts, lengths = self._locate(rows)
        labels = self._numbers.values[expand(starts, lengths)].astype(np.int64)
        flags = np.zeros((len(rows), self._classes), self._dtype)
        flags[np.repeat(np.arange(len(rows)), lengths), labels] = 1
        return flags


class _Sequences(_Lists):
    """A column of lists that a batch holds as one padded array."""

    def __init__(self, name: str, output: Output, memory: Memory) -> None:
        assert output.dtype is not None and output.padding is not None
        super().__init__(name, output.dtype, memory)
        self._dtype, self._shape, self._padding = output.dtype, output.shape, output.padding
        self._is_bare = output.is_bare


class Padded(_Sequences):
    """A column of sequences, each of which is padded to fill one row of the batch."""

    def close(self, rows: int) -> None:
        super().close(rows)
        longest = int((self._bounds[1:] - self._bounds[:-1]).max(initial=0))
        self._widest = widest = self._padding.width(longest)
        # A run as long as any batch is wide can then start at any row, or end at any: one that
        # starts before the first has a negative index, and finds the first rows again.
        numbers, margin = self._numbers, widest * prod(self._shape)
        self._starts = int(self._bounds[-1]) + widest
        numbers.extend([np.zeros(margin, numbers.values.dtype)])
        numbers.extend([numbers.values[:margin]])
        self._values = numbers.values
        self._step_bytes = self._values.itemsize * prod(self._shape)
        self._marks = np.array([True, False, True]).repeat(widest)
        self._new_axes = (None,) * len(self._shape)
        self._pads_by_product = self._padding.fill == 0 and self._dtype.kind != "f"

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        starts, lengths = self._locate(wanted.rows)
        shortest = longest = [0]
        if len(lengths):
            shortest = np.minimum.reduceat(lengths, wanted.bounds[:-1]).tolist()
            longest = np.maximum.reduceat(lengths, wanted.bounds[:-1]).tolist()
        widths = list(map(self._padding.width, longest))
        marks = self._widest - lengths
        if self._padding.side == "left":
            blanks = np.repeat(widths, np.diff(wanted.bounds)) - lengths
            starts, marks = starts - blanks, 2 * self._widest - blanks
        padded = map(self._pad, wanted.split(starts), wanted.split(marks), shortest, widths)
        if self._is_bare:
            return [(values for values, _ in padded)]
        return [*_by_key(padded, 2), wanted.split(lengths)]

    def _pad(
        self, starts: np.ndarray, marks: np.ndarray, shortest: int, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Copy a full width from each start, then overwrite what is the row's neighbours'."""
        shape, values = (len(starts), width), self._values
        runs = _runs(values, self._starts, self._step_bytes, width)[starts]
        batch = np.ndarray(shape + self._shape, values.dtype, runs)
        mask = np.ndarray(shape, bool, _runs(self._marks, 2 * self._widest + 1, 1, width)[marks])
        batch = batch.astype(self._dtype, copy=False)
        if shortest == width:
            return batch, mask
        ragged = slice(shortest, None) if self._padding.side == "right" else slice(width - shortest)
        edge, real = batch[:, ragged], mask[:, ragged, *self._new_axes]
        if self._pads_by_product:
            np.multiply(edge, real, edge)
        else:
            np.copyto(edge, self._padding.fill, "unsafe", ~real)
        return batch, mask


def _runs(values: np.ndarray, count: int, step_bytes: int, steps: int) -> np.ndarray:
    """The run that starts at each step, as one item, which NumPy copies far sooner than a row."""
    return np.ndarray(count, _item_of(step_bytes * steps), values, 0, step_bytes)


@lru_cache(maxsize=1 << 13)
def _item_of(size: int) -> np.dtype:
    return np.dtype((np.void, size))


class Packed(_Sequences):
    """A column of sequences, of which a row of the batch has as many as the plan put there."""

    def __init__(self, name: str, output: Output, memory: Memory, capacity: int) -> None:
        super().__init__(name, output, memory)
        self._places = self._padding.places(capacity)

    def close(self, rows: int) -> None:
        super().close(rows)
        self._values = self._numbers.values.reshape(self._bounds[-1], *self._shape)

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        assert wanted.packs is not None
        starts, lengths = self._locate(wanted.rows)
        if wanted.trims is not None:
            skipped, lengths = trimmed(lengths, wanted.trims)
            starts += skipped
        # All that has a value for each row is worked out for the batches together.
        packs, before = wanted.packs, bounds_of(lengths)
        places = before[:-1] - before[wanted.bounds[:-1]].repeat(np.diff(wanted.bounds))
        segments = expand(np.ones_like(packs.rows), packs.rows)
        filled = np.diff(before[bounds_of(packs.rows)])
        by_row = map(wanted.split, (starts - places, places, lengths, segments))
        packed = map(self._pack, *by_row, packs.split(filled))
        return _by_key(packed, 1 if self._is_bare else 6)

    def _pack(
        self,
        shifts: np.ndarray,
        places: np.ndarray,
        lengths: np.ndarray,
        segments: np.ndarray,
        filled: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        """Makes one batch. Rows start at `places` in it, and `shifts` later in the column."""
        sources = shifts.repeat(lengths)
        steps = _counting(len(sources).bit_length())[: len(sources)]
        sources += steps
        values = self._values.take(sources, axis=0, mode="clip").astype(self._dtype, copy=False)
        if len(steps) == len(filled) * len(self._places):
            mask = np.ones((len(filled), len(self._places)), bool)
        else:
            mask = self._places < filled[:, None]
        batch = _spread(values, mask, self._padding.fill)
        if self._is_bare:
            return (batch,)
        positions = np.subtract(steps, places.repeat(lengths), out=sources)
        cumulative = np.empty(len(places) + 1, np.int32)
        cumulative[:-1], cumulative[-1] = places, len(steps)
        segments = _spread(segments.repeat(lengths), mask, 0)
        return batch, mask, lengths, _spread(positions, mask, 0), segments, cumulative


@lru_cache(maxsize=2)
def _counting(bits: int) -> np.ndarray:
    return np.arange(1 << bits)


def _spread(values: np.ndarray, mask: np.ndarray, blank: float) -> np.ndarray:
    """The values at the mask's true places."""
    shape = mask.shape + values.shape[1:]
    if len(values) == mask.size:
        return values.reshape(shape)
    spread = np.full(shape, blank, values.dtype)
    spread[mask] = values
    return spread


def _by_key(batches: Iterable[tuple[np.ndarray, ...]], keys: int) -> list[Iterable]:
    """One iterator for all the keys, as a batch takes its values in order.

    Padding can be many times the stored size, so no batch is padded before it is wanted.
    """
    return [chain.from_iterable(batches)] * keys


def loaded_column(name: str, output: Output, memory: Memory) -> LoadedColumn:
    """Returns an empty column of the class that can give this output."""
    if output.dtype is None:
        return PythonValues(name, output.kind)
    if output.is_multi_hot:
        return MultiHot(name, output.dtype, output.shape[0], memory)
    if output.padding is None:
        return Dense(name, output, memory)
    if output.pack:
        return Packed(name, output, memory, output.pack)
    return Padded(name, output, memory)
