"""The plan: an epoch's batches, as a pure function of the index, the settings and the epoch."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from shardmill.base.errors import Error
from shardmill.compute.buckets import bucket_of
from shardmill.loading.planning import cutting, packing
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.cutting import Cut
from shardmill.loading.planning.end_to_end import TokenStream
from shardmill.loading.planning.hashing import derive, permutation
from shardmill.loading.planning.lanes import lay_out
from shardmill.loading.planning.pieces import Measure, Pieces, Span, dealt, in_stored_order
from shardmill.loading.planning.runs import bounds_of, grouped

_WINDOWS_AT_ONCE = 2048


class Plan:
    """Batches are numbered round by round, and within a round the lanes take turns.

    Making a plan counts every window's batches. Their rows are chosen only when `cut` is asked.
    `size` is the epoch's rows or, with `batching.cut`, its tokens. An epoch of fewer than `least`
    batches has some divided.
    """

    def __init__(
        self, spans: Sequence[Span], batching: Batching, epoch: int, least: int = 0
    ) -> None:
        self.full_size = None if least else batching.full_size
        self.spans, self.batching, self.epoch = spans, batching, epoch
        self._buckets = [span.buckets for span in spans if span.buckets]
        self._measures = [span.lengths for span in spans if span.lengths]
        self._key = derive(batching.seed, epoch)
        self._cuts: WeakValueDictionary[int, Cut] = WeakValueDictionary()
        self._stream = in_stored_order(spans)
        self.rows = int(self._stream.bounds[-1])
        self.bytes = int(self._stream.sizes(spans).sum())
        if batching.shuffle and self.bytes > batching.window:
            self._stream = dealt(self._stream, spans, self._key)
        self._tokens = TokenStream(self._stream, self._measures) if batching.cut else None
        places = (self._tokens or self._stream).bounds
        self.size = int(places[-1])
        self.lanes, self._windows = lay_out(self._stream, places, spans, batching)
        self._counts = self._count_batches()
        self._add_batches(least - int(self._counts.sum()))
        self._shortest = self._counts.min(axis=1)
        self.rounds = bounds_of(self._counts.sum(axis=1))
        self.batches = int(self.rounds[-1])

    @property
    def windows(self) -> int:
        return self._counts.size

    def locate(self, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of some batches, its window and its number in that window's cut."""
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

    def pieces(self, window: int) -> Pieces:
        """The rows of a window. A cut refers to them by their position here."""
        start, stop = self._windows[window : window + 2].tolist()
        return (self._tokens or self._stream).between(start, stop)

    def cut(self, window: int) -> Cut:
        cut = self._cuts.get(window)
        if cut is None:
            cut = self._cuts[window] = self._cut(window).divided(self._counts.flat[window])
        return cut

    def units(self, batches: np.ndarray) -> np.ndarray:
        """The rows in each of some batches or, when packing, the packed rows."""
        if full := self.full_size:
            return -(-np.minimum(full, self.size - batches * full) // (self.batching.pack or 1))
        windows, numbers = self.locate(batches)
        units = np.zeros(len(batches), np.int64)
        for window, which in grouped(windows):
            cut = self.cut(window)
            units[which] = (cut.stops - cut.starts)[numbers[which]]
        return units

    def total(
        self,
        measures: Sequence[Measure],
        batches: np.ndarray,
        stops: np.ndarray | None = None,
        is_cut: bool = True,
    ) -> np.ndarray:
        """A measure's sum over each of some batches, or over their first `stops` units.

        Unless what it measures `is_cut` with the rows, each piece of a row counts it in full.
        """
        windows, numbers = self.locate(batches)
        totals = np.zeros(len(batches), np.int64)
        for window, which in grouped(windows):
            cut = self.cut(window)
            counts = self.pieces(window).measure(measures)[cut.order]
            if is_cut and cut.trims is not None:
                counts = cutting.trimmed(counts, cut.trims)[1]
            before = bounds_of(counts)
            first = cut.starts[numbers[which]]
            last = cut.stops[numbers[which]] if stops is None else first + stops[which]
            totals[which] = before[cut.places(last)] - before[cut.places(first)]
        return totals

    def _cut(self, window: int) -> Cut:
        batching, key = self.batching, derive(self._key, "window", window)
        start, stop = self._windows[window : window + 2].tolist()
        count = int(self._counts.flat[window])
        if self._tokens and batching.pack:
            shuffle = key if batching.shuffle else None
            return self._tokens.cut(start, stop, batching.pack, batching.packed_rows, shuffle)
        if batching.fixed_rows:
            order = permutation(key, stop - start) if batching.shuffle else np.arange(stop - start)
            return cutting.cut_evenly(order, batching.fixed_rows)
        lengths = self._lengths(window)
        if batching.pack:
            if batching.shuffle:
                order, packs = packing.pack_tightly(lengths, batching.pack, key)
            else:
                order, packs = packing.pack_in_order(lengths, batching.pack)
            return cutting.cut_evenly(order, batching.packed_rows, packs)
        if not batching.shuffle:
            return cutting.cut_in_order(lengths, batching)
        histogram = self._histograms(window, window + 1)[0]
        capacities = batching.capacity(self._edges)
        return cutting.cut_by_length(
            lengths, self._edges, histogram, capacities, count, key, blur=self.windows == 1
        )

    def _count_batches(self) -> np.ndarray:
        """The batches of each window, by round and lane."""
        batching, units = self.batching, np.diff(self._windows)
        filled = np.flatnonzero(units).tolist()
        if batching.full_size:
            return -(-units // batching.full_size).reshape(-1, self.lanes)
        counts = np.zeros_like(units)
        if batching.pack:
            units[filled] = [self._count_packs(window, batching.pack) for window in filled]
            counts = -(-units // batching.packed_rows)
        elif not batching.shuffle:
            cuts = (cutting.cut_in_order(self._lengths(window), batching) for window in filled)
            counts[filled] = [len(cut.starts) for cut in cuts]
        elif filled:
            capacities = batching.capacity(self._edges)
            for first in range(0, len(units), _WINDOWS_AT_ONCE):
                last = min(first + _WINDOWS_AT_ONCE, len(units))
                histograms = self._histograms(first, last)
                counts[first:last] = cutting.batches_by_bucket(histograms, capacities).sum(axis=1)
        # Lanes of equal length keep each rank on the same lanes, so shorter ones divide batches.
        longest = counts.reshape(-1, self.lanes).max(axis=1, keepdims=True)
        return np.minimum(longest, units.reshape(-1, self.lanes))

    def _add_batches(self, extra: int) -> None:
        """Spread them over the windows from the last, so that earlier rounds keep their lanes."""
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
                most = len(self._cut(window).order) if self._tokens and rows else rows
                added = min(share, most - counts[window])
                counts[window] += added
                extra -= added
                if added < share:
                    roomy.remove(window)

    def _count_packs(self, window: int, capacity: int) -> int:
        if self.batching.shuffle:
            return packing.count_tight_packs(self._lengths(window), capacity)
        return len(packing.pack_in_order(self._lengths(window), capacity)[1]) - 1

    def _histograms(self, first: int, last: int) -> np.ndarray:
        """The rows of each of some windows under each of `_edges`."""
        bounds = self._windows[first : last + 1]
        pieces = self._stream.between(bounds[0], bounds[-1])
        windows = np.searchsorted(bounds - bounds[0], pieces.bounds[:-1], "right") - 1
        histograms = np.zeros((last - first, len(self._edges)), np.int64)
        for span, which in pieces.by_span():
            buckets, blocks = self._buckets[span], pieces.block[which]
            found = buckets.histograms[blocks]
            for piece in np.flatnonzero(pieces.rows[which] < self.spans[span].block_rows[blocks]):
                lengths = pieces[which[piece : piece + 1]].measure(self._measures)
                counts = np.bincount(bucket_of(buckets.edges[:-1], lengths))
                found[piece] = np.pad(counts, (0, len(buckets.edges) - len(counts)))
            used, starts = np.unique(windows[which], return_index=True)
            columns = np.searchsorted(-self._edges, -buckets.edges)
            histograms[np.ix_(used, columns)] += np.add.reduceat(found, starts, dtype=np.int64)
        return histograms

    def _lengths(self, window: int) -> np.ndarray:
        return self.pieces(window).measure(self._measures)

    @cached_property
    def _edges(self) -> np.ndarray:
        """The edges of all the spans, longest first."""
        return np.unique(np.concatenate([buckets.edges for buckets in self._buckets]))[::-1]
