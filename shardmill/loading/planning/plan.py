"""The plan: an epoch's batches, as a pure function of the index, the settings and the epoch."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from shardmill.base.errors import Error
from shardmill.compute.buckets import bucket_of
from shardmill.loading.planning import packing, partitions
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.counts import Count
from shardmill.loading.planning.hashing import derive, permutation
from shardmill.loading.planning.lanes import lay_out
from shardmill.loading.planning.partitions import Partition
from shardmill.loading.planning.ranges import bounds_of, expand, grouped
from shardmill.loading.planning.slices import (
    BlockSlices,
    Component,
    by_phase,
    in_stored_order,
    interleaved,
)
from shardmill.loading.planning.token_stream import TokenStream

_WINDOWS_AT_ONCE = 2048
# Counting packed rows finds their patterns. So many windows keep theirs, at about 20 kB each.
_WINDOWS_WITH_PATTERNS = 1024


class Plan:
    """The batches of one epoch, numbered round by round and, within a round, lane by lane.

    Making a plan counts every window's batches. Their rows are chosen only when `partition` is
    called. `size` is the epoch's rows or, with `batching.cut`, its tokens. An epoch of fewer than
    `least` batches has some divided.
    """

    def __init__(
        self, components: Sequence[Component], batching: Batching, epoch: int, least: int = 0
    ) -> None:
        self.full_size = None if least else batching.full_size
        self.components, self.batching, self.epoch = components, batching, epoch
        self._buckets = [component.buckets for component in components if component.buckets]
        self._measures = [component.lengths for component in components if component.lengths]
        self._key = derive(batching.seed, epoch)
        self._partitions: WeakValueDictionary[int, Partition] = WeakValueDictionary()
        self._kept_patterns: dict[int, packing.Patterns] = {}
        phases = by_phase(in_stored_order(components), components)
        self.bytes = sum(int(phase.sizes(components).sum()) for phase in phases)
        if batching.shuffle and (self.bytes > batching.window or len(phases) > 1):
            phases = [interleaved(phase, components, self._key) for phase in phases]
        self._stream = phases[0] if len(phases) == 1 else BlockSlices.join(phases)
        self.rows = int(self._stream.bounds[-1])
        self._tokens = TokenStream(self._stream, self._measures) if batching.cut else None
        places = (self._tokens or self._stream).bounds
        self.size = int(places[-1])
        self.lanes, self._windows, self._seams = lay_out(phases, places, components, batching)
        self._counts = self._count_batches()
        self._add_batches(least - int(self._counts.sum()))
        self._shortest = self._counts.min(axis=1)
        self.rounds = bounds_of(self._counts.sum(axis=1))
        self.batches = int(self.rounds[-1])

    @property
    def windows(self) -> int:
        return self._counts.size

    def locate(self, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the window of each batch, and the batch's number in that window's partition."""
        rounds = np.searchsorted(self.rounds, batches, "right") - 1
        turns = batches - self.rounds[rounds]
        numbers, lanes = np.divmod(turns, self.lanes)
        # Once a round's shortest lane has run out, the others go on without it.
        late = np.flatnonzero(numbers >= self._shortest[rounds])
        for round_ in np.unique(rounds[late]).tolist():
            which, shortest = late[rounds[late] == round_], self._shortest[round_]
            counts = self._counts[round_]
            number, lane = np.nonzero(np.arange(shortest, counts.max())[:, None] < counts)
            turn = turns[which] - shortest * self.lanes
            numbers[which], lanes[which] = shortest + number[turn], lane[turn]
        return rounds * self.lanes + lanes, numbers

    def slices(self, window: int) -> BlockSlices:
        """Returns the rows of a window. Its partition refers to them by their position here."""
        start, stop = self._windows[window : window + 2].tolist()
        return (self._tokens or self._stream).between(start, stop)

    def partition(self, window: int) -> Partition:
        """Returns a window's batches. They are worked out again once nobody holds them."""
        partition = self._partitions.get(window)
        if partition is None:
            partition = self._partitions[window] = self._partition(window).divided(
                self._counts.flat[window]
            )
        return partition

    def units(self, batches: np.ndarray) -> np.ndarray:
        """Returns the rows in each of some batches or, when packing, the packed rows."""
        if full := self.full_size:
            return -(-np.minimum(full, self.size - batches * full) // (self.batching.pack or 1))
        windows, numbers = self.locate(batches)
        units = np.zeros(len(batches), np.int64)
        for window, which in grouped(windows):
            partition = self.partition(window)
            units[which] = (partition.stops - partition.starts)[numbers[which]]
        return units

    def total(
        self, count: Count, batches: np.ndarray, stops: np.ndarray | None = None
    ) -> np.ndarray:
        """Sums a count over each of some batches, or over their first `stops` units."""
        windows, numbers = self.locate(batches)
        totals = np.zeros(len(batches), np.int64)
        for window, which in grouped(windows):
            partition = self.partition(window)
            before = bounds_of(count(self.slices(window), partition))
            first = partition.starts[numbers[which]]
            last = partition.stops[numbers[which]] if stops is None else first + stops[which]
            totals[which] = before[partition.places(last)] - before[partition.places(first)]
        return totals

    def given(self, batch: int, offset: int) -> Iterator[BlockSlices]:
        """Yields the rows of which anything comes before the unit `offset` of batch `batch`.

        The rounds before that batch's are a stretch of the stream, so only one needs partitions.
        """
        round_ = int(np.searchsorted(self.rounds, batch, "right")) - 1
        start = int(self._windows[round_ * self.lanes])
        done = self._tokens.rows_begun(start) if self._tokens else start
        yield self._stream.between(0, done)
        batches = np.arange(self.rounds[round_], batch + bool(offset))
        windows, numbers = self.locate(batches)
        for window, which in grouped(windows):
            partition, start = self.partition(window), int(self._windows[window])
            units = partition.starts[numbers[which]]
            stops = np.where(
                batches[which] == batch, units + offset, partition.stops[numbers[which]]
            )
            places = partition.places(units)
            rows = partition.order[expand(places, partition.places(stops) - places)]
            first = self._tokens.first_row(start) if self._tokens else start
            positions = first + np.flatnonzero(np.bincount(rows))
            # A row that is cut may have come in the window before too.
            yield self._stream.single_rows(positions[positions >= done])
            done = max(done, int(positions[-1]) + 1)

    def _partition(self, window: int) -> Partition:
        """Divides a window into batches, in the way that the settings ask for."""
        batching, key = self.batching, derive(self._key, "window", window)
        start, stop = self._windows[window : window + 2].tolist()
        count = int(self._counts.flat[window])
        is_shuffled = batching.shuffle and start not in self._seams
        if self._tokens and batching.pack:
            shuffle = key if is_shuffled else None
            return self._tokens.partition(start, stop, batching.pack, batching.packed_rows, shuffle)
        if batching.fixed_rows:
            order = permutation(key, stop - start) if is_shuffled else np.arange(stop - start)
            return partitions.partition_evenly(order, batching.fixed_rows)
        lengths = self._lengths(window)
        if batching.pack:
            if batching.shuffle:
                patterns = self._patterns(window, batching.pack)
                order, packs = packing.pack_tightly(lengths, patterns, key)
            else:
                order, packs = packing.pack_in_order(lengths, batching.pack)
            return partitions.partition_evenly(order, batching.packed_rows, packs)
        if not batching.shuffle:
            return partitions.partition_in_order(lengths, batching)
        histogram = self._histograms(window, window + 1)[0]
        capacities = batching.capacity(self._edges)
        return partitions.partition_by_length(
            lengths, self._edges, histogram, capacities, count, key, blur=self.windows == 1
        )

    def _count_batches(self) -> np.ndarray:
        """Returns the number of batches in each window, by round and lane."""
        batching, units = self.batching, np.diff(self._windows)
        filled = np.flatnonzero(units).tolist()
        if batching.full_size:
            return -(-units // batching.full_size).reshape(-1, self.lanes)
        counts = np.zeros_like(units)
        if batching.pack:
            units[filled] = [self._count_packs(window, batching.pack) for window in filled]
            counts = -(-units // batching.packed_rows)
        elif not batching.shuffle:
            in_order = (
                partitions.partition_in_order(self._lengths(window), batching) for window in filled
            )
            counts[filled] = [len(partition.starts) for partition in in_order]
        elif filled:
            capacities = batching.capacity(self._edges)
            for first in range(0, len(units), _WINDOWS_AT_ONCE):
                last = min(first + _WINDOWS_AT_ONCE, len(units))
                histograms = self._histograms(first, last)
                counts[first:last] = partitions.batches_by_bucket(histograms, capacities).sum(
                    axis=1
                )
        # Lanes of equal length keep each rank on the same lanes, so shorter ones divide batches.
        longest = counts.reshape(-1, self.lanes).max(axis=1, keepdims=True)
        return np.minimum(longest, units.reshape(-1, self.lanes))

    def _add_batches(self, extra: int) -> None:
        """Adds batches to the windows from the last, so that earlier rounds keep their lanes."""
        counts, roomy = self._counts.flat, list(range(self.windows))
        while extra > 0:
            if not roomy:
                raise Error(
                    f"Epoch {self.epoch} has too few rows for the length of the other epochs. "
                    "Raise the batch's size, or leave out epochs=."
                )
            share = max(extra // len(roomy), 1)
            for window in roomy[::-1][:extra]:
                rows = int(self._windows[window + 1] - self._windows[window])
                most = len(self._partition(window).order) if self._tokens and rows else rows
                added = min(share, most - counts[window])
                counts[window] += added
                extra -= added
                if added < share:
                    roomy.remove(window)

    def _count_packs(self, window: int, capacity: int) -> int:
        if self.batching.shuffle:
            return int(self._patterns(window, capacity).uses.sum())
        return len(packing.pack_in_order(self._lengths(window), capacity)[1]) - 1

    def _patterns(self, window: int, capacity: int) -> packing.Patterns:
        patterns = self._kept_patterns.get(window)
        if patterns is None:
            patterns = packing.tight_patterns(self._lengths(window), capacity)
            if window < _WINDOWS_WITH_PATTERNS:
                self._kept_patterns[window] = patterns
        return patterns

    def _histograms(self, first: int, last: int) -> np.ndarray:
        """Counts the rows of each of some windows under each of `_edges`."""
        bounds = self._windows[first : last + 1]
        slices = self._stream.between(bounds[0], bounds[-1])
        windows = np.searchsorted(bounds - bounds[0], slices.bounds[:-1], "right") - 1
        histograms = np.zeros((last - first, len(self._edges)), np.int64)
        for component, which in slices.by_component():
            buckets, blocks = self._buckets[component], slices.block[which]
            found = buckets.histograms[blocks]
            for position in np.flatnonzero(
                slices.rows[which] < self.components[component].block_rows[blocks]
            ):
                lengths = slices[which[position : position + 1]].measure(self._measures)
                counts = np.bincount(bucket_of(buckets.edges[:-1], lengths))
                found[position] = np.pad(counts, (0, len(buckets.edges) - len(counts)))
            used, starts = np.unique(windows[which], return_index=True)
            columns = np.searchsorted(-self._edges, -buckets.edges)
            histograms[np.ix_(used, columns)] += np.add.reduceat(found, starts, dtype=np.int64)
        return histograms

    def _lengths(self, window: int) -> np.ndarray:
        return self.slices(window).measure(self._measures)

    @cached_property
    def _edges(self) -> np.ndarray:
        """The bucket edges of all the components, longest first."""
        return np.unique(np.concatenate([buckets.edges for buckets in self._buckets]))[::-1]
