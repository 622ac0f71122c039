"""Gathering sequences from a window's buffer into padded or packed arrays."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from shardmill.loading.batches.batch_gather import BatchRows, Lists
from shardmill.loading.batches.buffer import WindowBuffer, runs_of_size
from shardmill.loading.batches.output import Output
from shardmill.loading.planning.batching import round_up
from shardmill.loading.planning.partitions import trimmed
from shardmill.loading.planning.ranges import bounds_of, expand


class _Sequences(Lists):
    """A column of lists that a batch holds as one padded array."""

    def __init__(self, name: str, output: Output, buffer: WindowBuffer) -> None:
        assert output.dtype is not None and output.padding is not None
        super().__init__(name, output.dtype, buffer, output.shape)
        self._dtype, self._padding, self._is_bare = output.dtype, output.padding, output.is_bare

    def _array(self, content: np.ndarray | pa.Buffer, shape: tuple[int, int]) -> np.ndarray:
        """Makes a batch of stored steps. Its padding is yet to be written, and holds any bytes."""
        values = np.ndarray(shape + self._shape, self._stored, content)
        if self._stored == self._dtype:
            return values
        with np.errstate(all="ignore"):
            return values.astype(self._dtype)


class Padded(_Sequences):
    """A column of sequences, each of which is padded to fill one row of the batch."""

    def close(self, blocks: np.ndarray) -> None:
        super().close(blocks)
        longest = int((self._bounds[1:] - self._bounds[:-1]).max(initial=0))
        self._widest = widest = self._padding.width(longest)
        # A run as long as any batch is wide can then start at any row, or end at any: one that
        # starts before the buffer has a negative offset, and finds the first bytes again.
        margin = widest * self._step_bytes
        self._buffer.reserve(margin)
        self._end = self._buffer.append(self._buffer.bytes[:margin])
        self._marks = np.array([True, False, True]).repeat(widest)

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        padded = self._pad(wanted, *self._locate(wanted))
        return _by_key(padded, 1 if self._is_bare else 3)

    def _pad(
        self, wanted: BatchRows, offsets: np.ndarray, lengths: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the batches: a full width from each offset, less what is the row's neighbours'."""
        shortest = longest = np.zeros(1, np.int64)
        if len(lengths):
            shortest = np.minimum.reduceat(lengths, wanted.bounds[:-1])
            longest = np.maximum.reduceat(lengths, wanted.bounds[:-1])
        widths = round_up(np.maximum(longest, 1), self._padding.multiple)
        marks, is_left = self._widest - lengths, self._padding.side == "left"
        if is_left:
            blanks = widths.repeat(np.diff(wanted.bounds)) - lengths
            offsets, marks = offsets - blanks * self._step_bytes, 2 * self._widest - blanks
        pads_by_product = self._padding.fill == 0 and self._dtype.kind != "f"
        new_axes = (None,) * len(self._shape)

        for rows, least, width in zip(
            wanted.slices, shortest.tolist(), widths.tolist(), strict=True
        ):
            shape = (rows.stop - rows.start, width)
            runs = runs_of_size(self._buffer.bytes, width * self._step_bytes, self._end)
            batch = self._array(runs[offsets[rows]], shape)
            mask = np.ndarray(shape, bool, runs_of_size(self._marks, width)[marks[rows]])
            if least < width:
                ragged = slice(width - least) if is_left else slice(least, None)
                edge, real = batch[:, ragged], mask[:, ragged, *new_axes]
                if pads_by_product:
                    np.multiply(edge, real, edge)
                else:
                    np.copyto(edge, self._padding.fill, "unsafe", ~real)
            yield (batch,) if self._is_bare else (batch, mask, lengths[rows])


class Packed(_Sequences):
    """A column of sequences, of which a row of the batch has as many as the plan put there.

    A packed row is some runs of the buffer: one for each of its rows, and one for its padding.
    """

    def __init__(self, name: str, output: Output, buffer: WindowBuffer, capacity: int) -> None:
        super().__init__(name, output, buffer)
        self._capacity = capacity

    def close(self, blocks: np.ndarray) -> None:
        super().close(blocks)
        self._blank = self._buffer.reserve(self._capacity * self._step_bytes)

    def gather(self, wanted: BatchRows) -> list[Iterable]:
        offsets, lengths = self._locate(wanted)
        if wanted.trims is not None:
            skipped, lengths = trimmed(lengths, wanted.trims)
            offsets += skipped * self._step_bytes
        return _by_key(self._pack(wanted, offsets, lengths), 1 if self._is_bare else 6)

    def _pack(
        self, wanted: BatchRows, offsets: np.ndarray, lengths: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the batches. All that has a value for each run is worked out for them together."""
        assert wanted.packs is not None and wanted.pack_bounds is not None
        packs, capacity = wanted.packs, self._capacity
        before, firsts = bounds_of(lengths), bounds_of(packs)
        blanks = capacity - np.diff(before[firsts])
        is_left = self._padding.side == "left"
        real = expand(firsts[:-1] + np.arange(len(packs)) + is_left, packs)
        sizes, sources = blanks.repeat(packs + 1), np.full(len(real) + len(packs), self._blank)
        segments = np.zeros_like(sizes)
        sizes[real], sources[real] = lengths, offsets
        segments[real] = expand(np.ones_like(packs), packs)
        places = bounds_of(sizes)[:-1] % capacity
        runs = self._buffer.runs(sources, sizes * self._step_bytes)

        bounds = np.stack([wanted.bounds, wanted.pack_bounds], axis=1).tolist()
        for (row, pack), (row_end, pack_end) in pairwise(bounds):
            some, shape = slice(row + pack, row_end + pack_end), (pack_end - pack, capacity)
            batch = self._array(runs.copy(some.start, some.stop).buffers()[2], shape)
            mask = np.ones(shape, bool)
            padding = None
            if before[row_end] - before[row] < mask.size:
                mask = self._padding.places(capacity) < (capacity - blanks[pack:pack_end, None])
                padding = np.flatnonzero(~mask)
                batch.reshape(mask.size, *self._shape)[padding] = self._padding.fill
            if self._is_bare:
                yield (batch,)
                continue
            positions = places[some].repeat(sizes[some]).reshape(shape)
            np.subtract(_counting(capacity), positions, out=positions)
            if padding is not None:
                positions.put(padding, 0)
            segment_ids = segments[some].repeat(sizes[some]).reshape(shape)
            cumulative = (before[row : row_end + 1] - before[row]).astype(np.int32)
            yield batch, mask, lengths[row:row_end], positions, segment_ids, cumulative


@lru_cache(maxsize=2)
def _counting(count: int) -> np.ndarray:
    return np.arange(count)


def _by_key(batches: Iterable[tuple[np.ndarray, ...]], keys: int) -> list[Iterable]:
    """One iterator for all the keys, as a batch takes its values in order.

    Padding can be many times the stored size, so no batch is padded before it is wanted.
    """
    return [chain.from_iterable(batches)] * keys
