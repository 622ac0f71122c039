"""One rank's batches, from windows that are read ahead on threads."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from shardmill.loading.batches.memory import Memory
from shardmill.loading.batches.output import Output
from shardmill.loading.batches.windows import Batch, Convert, Window
from shardmill.loading.planning.partitions import Partition
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.ranges import grouped
from shardmill.loading.planning.rank_steps import EpochSteps, RankSteps
from shardmill.loading.planning.selection import Selection
from shardmill.loading.planning.slices import BlockSlices

# A read asks for all its blocks at once, so a few threads keep a network busy.
_THREADS = 4
# Of windows that are quick to read, a round's worth divided by this is read before there is room.
_AHEAD_DIVISOR = 16


class _Loading(NamedTuple):
    """A window that is being read, and its partition that is being worked out."""

    window: Future[Window]
    partition: Future[Partition]

    @property
    def has_succeeded(self) -> bool:
        return all(f.done() and not f.cancelled() and f.exception() is None for f in self)


class _Threads:
    """The threads of one pass, each of which starts only once it has work.

    Windows that are quick to read share one, as more would only pass the GIL among them.
    """

    def __init__(self) -> None:
        self.one = ThreadPoolExecutor(1, "shardmill-window")
        self.several = ThreadPoolExecutor(_THREADS, "shardmill-window")

    def close(self) -> None:
        for pool in (self.one, self.several):
            pool.shutdown(wait=False, cancel_futures=True)


class Feed:
    """The source of a rank's batches, which holds its windows of this round and some of the next.

    They outlive a pass, so that going on after a `break` reads nothing twice. Data that is one
    window outlives the epoch too. Near an epoch's end it also holds the next one's first window.
    """

    def __init__(
        self, selection: Selection, outputs: Mapping[str, Output], id_key: str | None
    ) -> None:
        self._selection, self._outputs, self._id_key = selection, outputs, id_key
        self._plan: Plan | None = None
        self._open: dict[int, _Loading] = {}
        self._kept: Window | None = None
        self._first_partition: Partition | None = None  # a plan holds only weak references
        self._memory = Memory()

    def batches(
        self, steps: EpochSteps, rank: int, convert: Convert | None
    ) -> Generator[Batch, None, None]:
        plan = steps.plan
        self._open = {
            number: loading
            for number, loading in self._open.items()
            if plan is self._plan and loading.has_succeeded
        }
        self._plan = plan
        threads = _Threads()
        try:
            for coming in steps.of_rank(rank):
                if len(coming.batches):
                    yield from self._serve(threads, steps, rank, coming, convert)
                else:
                    yield self._read(plan, plan.slices(0)[:0]).no_rows(convert)
            self._open = {}
        finally:
            threads.close()

    def prepare(self, rank: int, plan: Plan) -> None:
        """Have ready all that the first batch of the coming epoch needs."""
        if rank < plan.batches:
            number = int(plan.locate(np.array([rank]))[0][0])
            self._first_partition = plan.partition(number)
            self._kept = self._load(plan, number)

    def _serve(
        self,
        threads: _Threads,
        steps: EpochSteps,
        rank: int,
        coming: RankSteps,
        convert: Convert | None,
    ) -> Iterator[Batch]:
        """Yields some batches of one round, and reads the windows of the next meanwhile.

        Windows that are quick to read wait in the system's cache until there is room for them.
        """
        plan = steps.plan
        windows, numbers = plan.locate(coming.batches)
        order = windows.tolist()
        round_ = order[0] // plan.lanes
        present = list(dict.fromkeys(order))
        needed = list(dict.fromkeys([*present, *steps.windows_of(rank, round_ + 1)]))
        self._open = {number: self._open[number] for number in needed if number in self._open}
        sources = {
            number: _batches(
                partial(self._open.__getitem__, number),
                numbers[which],
                coming.starts[which],
                coming.stops[which],
                convert,
            )
            for number, which in grouped(windows)
        }
        batches = map(next, map(sources.__getitem__, order))
        self._start(threads.several, plan, order[:1])
        first = next(batches)  # before the other windows want the network and the GIL
        is_quick = self._open[order[0]].window.result().is_quick
        pool = threads.one if is_quick else threads.several
        if is_quick and (unread := [number for number in needed if number not in self._open]):
            threads.several.submit(self._prefetch, plan, unread)
        held = len(present) + -(-plan.lanes // _AHEAD_DIVISOR) if is_quick else len(needed)
        self._start(pool, plan, needed[:held])
        yield first
        if coming.batches[-1] + steps.world_size >= plan.rounds[round_ + 1]:
            # The rank leaves this round, so a window that has given its last batch makes room.
            ends, done = dict(zip(order, range(1, len(order) + 1), strict=True)), 1
            finished = sorted(ends, key=ends.__getitem__)
            for number, successor in zip(finished, needed[held:], strict=False):
                yield from islice(batches, ends[number] - done)
                done = ends[number]
                del sources[number], self._open[number]
                self._start(pool, plan, [successor])
        yield from batches

    def _prefetch(self, plan: Plan, numbers: list[int]) -> None:
        subsets = self._selection.subsets(plan.epoch)
        slices = BlockSlices.join([plan.slices(number) for number in numbers])
        for component, which in slices.by_component():
            subset = subsets[component]
            if subset.chosen is None:
                subset.reader.prefetch(subset.generation, slices.block[which])

    def _start(self, pool: ThreadPoolExecutor, plan: Plan, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number not in self._open:
                self._open[number] = _Loading(
                    pool.submit(self._load, plan, number), pool.submit(plan.partition, number)
                )

    def _load(self, plan: Plan, number: int) -> Window:
        """Reads a window, unless it is the one that was kept."""
        slices, window = plan.slices(number), self._kept
        subsets = self._selection.subsets(plan.epoch)
        if window is None or window.subsets != subsets or window.slices != slices:
            if plan.windows > 1:
                return self._read(plan, slices)
            self._kept = window = None  # frees the old before the new is read
            window = self._read(plan, slices)
        self._kept = window if plan.windows == 1 else None
        return window

    def _read(self, plan: Plan, slices: BlockSlices) -> Window:
        return Window(self._selection, plan, slices, self._outputs, self._id_key, self._memory)


def _batches(
    loading: Callable[[], _Loading],
    numbers: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    convert: Convert | None,
) -> Iterator[Batch]:
    window, partition = loading().window.result(), loading().partition.result()
    first = partition.starts[numbers]
    yield from window.batches(
        partition, first + starts, np.minimum(first + stops, partition.stops[numbers]), convert
    )
