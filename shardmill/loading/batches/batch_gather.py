"""Gathering batches from a window's columns, whole and several at a time.

Each kind of column gives, for each of its keys, that key's value in each of some batches. The
values are new memory or disjoint slices of it, so batches are safe to keep and to change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from shardmill.loading.batches import numpy_columns
from shardmill.loading.batches.output import Output, Padding
from shardmill.loading.planning.cutting import trimmed
from shardmill.loading.planning.runs import bounds_of, expand
from shardmill.revisions.values import python_values


@dataclass(frozen=True)
class Chosen:
    """The rows of some batches: batch i has `rows[bounds[i]:bounds[i + 1]]`.

    When packing, `packs` likewise divides among the batches the number of rows in each packed row.
    Where rows are cut, `trims` holds the range of each that is wanted.
    """

    rows: np.ndarray
    bounds: np.ndarray
    packs: "Chosen | None" = None
    trims: np.ndarray | None = None

    @cached_property
    def slices(self) -> list[slice]:
        bounds = self.bounds.tolist()
        return list(map(slice, bounds, bounds[1:]))

    def split(self, values: np.ndarray | list) -> Iterable:
        return map(values.__getitem__, self.slices)


class Dense:
    """Numbers, labels and tensors."""

    def __init__(self, values: np.ndarray, dtype: np.dtype) -> None:
        self._values, self._dtype = values, dtype

    def gather(self, chosen: Chosen) -> list[Iterable]:
        taken = self._values.take(chosen.rows, axis=0, mode="clip")
        return [chosen.split(taken.astype(self._dtype, copy=False))]


class MultiHot:
    """Lists of labels, as a flag for each class."""

    def __init__(self, column: pa.ChunkedArray, dtype: np.dtype, classes: int) -> None:
        self._dtype, self._classes = dtype, classes
        self._bounds = bounds_of(pc.list_value_length(column).fill_null(0).to_numpy())
        self._labels = pc.list_flatten(column).to_numpy()

    def gather(self, chosen: Chosen) -> list[Iterable]:
        """The flags can be far larger than the lists, so each batch is made when it is wanted."""
        return [map(self._flags, chosen.split(chosen.rows))]

    def _flags(self, rows: np.ndarray) -> np.ndarray:
        starts = self._bounds[rows]
        lengths = self._bounds[1:][rows] - starts
        flags = np.zeros((len(rows), self._classes), self._dtype)
        flags[np.repeat(np.arange(len(rows)), lengths), self._labels[expand(starts, lengths)]] = 1
        return flags


class PythonValues:
    """Text, files and nested values, which a batch holds as lists."""

    def __init__(self, name: str, column: pa.ChunkedArray, is_json: bool) -> None:
        self._name, self._values, self._is_json = name, numpy_columns.joined(column), is_json

    def gather(self, chosen: Chosen) -> list[Iterable]:
        taken = self._values.take(chosen.rows)
        return [chosen.split(python_values(self._name, taken, self._is_json))]


class _Sequences:
    def __init__(self, name: str, column: pa.ChunkedArray, output: Output, margin: int) -> None:
        """`_values` has the column's steps end to end, with `margin` blank ones at each end."""
        assert output.dtype is not None and output.padding is not None
        self._dtype, self._shape, self._padding = output.dtype, output.shape, output.padding
        self._is_bare = output.is_bare
        self._bounds = bounds_of(pc.list_value_length(column).fill_null(0).to_numpy())
        blanks = margin * prod(self._shape)
        flat = numpy_columns.numbers(name, pc.list_flatten(column), self._dtype, blanks)
        self._values = flat.reshape(self._bounds[-1] + 2 * margin, *self._shape)

    def _locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's first step, and its length."""
        starts = self._bounds[rows]
        return starts, self._bounds[1:][rows] - starts


class Padded(_Sequences):
    """Sequences, one to a row of the batch."""

    def __init__(
        self, name: str, column: pa.ChunkedArray, output: Output, padding: Padding
    ) -> None:
        # With this margin, a run as long as any batch is wide can start or end at any row.
        self._widest = margin = padding.width(pc.max(pc.list_value_length(column)).as_py() or 0)
        super().__init__(name, column, output, margin)
        values = self._values
        runs = (len(values) - margin + 1, margin, *output.shape)
        self._runs = as_strided(values, runs, (values.strides[0], *values.strides))
        self._masks = sliding_window_view(np.repeat([True, False, True], margin), margin)

    def gather(self, chosen: Chosen) -> list[Iterable]:
        starts, lengths = self._locate(chosen.rows)
        starts += self._widest
        shortest = longest = [0]
        if len(lengths):
            shortest = np.minimum.reduceat(lengths, chosen.bounds[:-1]).tolist()
            longest = np.maximum.reduceat(lengths, chosen.bounds[:-1]).tolist()
        padded = map(self._pad, chosen.split(starts), chosen.split(lengths), shortest, longest)
        if self._is_bare:
            return [(values for values, _ in padded)]
        return [*_by_key(padded, 2), chosen.split(lengths)]

    def _pad(
        self, starts: np.ndarray, lengths: np.ndarray, shortest: int, longest: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Copy a full width from each row's start, then overwrite what is its neighbours'."""
        width = self._padding.width(longest)
        if self._padding.side == "right":
            mask = self._masks[self._widest - lengths, :width]
            ragged = slice(shortest, width)
        else:
            starts = starts + lengths - width
            mask = self._masks[2 * self._widest - width + lengths, :width]
            ragged = slice(0, width - shortest)
        batch = self._runs[starts, :width].astype(self._dtype, copy=False)
        blank = ~mask[:, ragged]
        where = blank.reshape(blank.shape + (1,) * len(self._shape))
        np.copyto(batch[:, ragged], self._padding.value, "unsafe", where)
        return batch, mask


class Packed(_Sequences):
    """Sequences, as many to a row of the batch as the plan put there."""

    def __init__(self, name: str, column: pa.ChunkedArray, output: Output, capacity: int) -> None:
        super().__init__(name, column, output, margin=0)
        self._places = self._padding.places(capacity)

    def gather(self, chosen: Chosen) -> list[Iterable]:
        assert chosen.packs is not None
        starts, lengths = self._locate(chosen.rows)
        if chosen.trims is not None:
            skipped, lengths = trimmed(lengths, chosen.trims)
            starts += skipped
        # All that has a value for each row is worked out for the batches together.
        packs, before = chosen.packs, bounds_of(lengths)
        places = before[:-1] - before[chosen.bounds[:-1]].repeat(np.diff(chosen.bounds))
        segments = expand(np.ones_like(packs.rows), packs.rows)
        filled = np.diff(before[bounds_of(packs.rows)])
        by_row = map(chosen.split, (starts - places, places, lengths, segments))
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
        """A row starts at `places` among the batch's steps, and `shifts` later in the column."""
        sources = shifts.repeat(lengths)
        steps = _counting(len(sources).bit_length())[: len(sources)]
        sources += steps
        values = self._values.take(sources, axis=0, mode="clip").astype(self._dtype, copy=False)
        if len(steps) == len(filled) * len(self._places):
            mask = np.ones((len(filled), len(self._places)), bool)
        else:
            mask = self._places < filled[:, None]
        batch = _spread(values, mask, self._padding.value)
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


def hold(
    name: str, column: pa.ChunkedArray, output: Output
) -> Dense | MultiHot | PythonValues | Padded | Packed:
    """A column in memory, ready to be gathered from."""
    if output.dtype is None:
        return PythonValues(name, column, output.is_json)
    if output.is_multi_hot:
        return MultiHot(column, output.dtype, *output.shape)
    if output.padding is None:
        values = numpy_columns.numbers(name, column, output.dtype)
        return Dense(values.reshape(len(column), *output.shape), output.dtype)
    if output.pack:
        return Packed(name, column, output, output.pack)
    return Padded(name, column, output, output.padding)
