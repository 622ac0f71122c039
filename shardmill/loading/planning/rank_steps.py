"""Dealing a plan's batches to the ranks, from any position on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardmill.base.errors import Error
from shardmill.loading.planning.counts import Count, count_rows
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.ranges import bounds_of, divide

_WHOLE = 2**62
_STEPS_AT_ONCE = 1 << 16


class Position(NamedTuple):
    """A place in an epoch. What comes next is batch `batch`, less its first `offset` units."""

    batch: int = 0
    offset: int = 0

    def check(self, plan: Plan) -> None:
        """Refuses a saved position that the epoch does not have."""
        units = 1
        if self.offset and self.batch < plan.batches:
            units = plan.units(np.array([self.batch]))[0]
        if self.batch > plan.batches or self.offset >= units:
            raise Error(
                f"The loader state is damaged (the epoch has no batch {self.batch} at offset "
                f"{self.offset}). Pass what Loader.state_dict() returned, unchanged."
            )


class RankSteps(NamedTuple):
    """What one rank loads in some consecutive steps. Each array has an item for each step.

    In step i the rank takes the units from `starts[i]` to `stops[i]` of the batch `batches[i]`.
    A stop may lie beyond the batch's end. Empty arrays stand for one step without rows.
    """

    batches: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class EpochSteps:
    """All the ranks' steps from `start` on. In each, the ranks take the next batches in order.

    Where the batches do not come out even, those of the last two steps are divided. Each step
    depends only on the position that it starts from, so resuming there repeats it exactly. The
    last `surplus` steps are left out.
    """

    plan: Plan
    start: Position
    world_size: int
    surplus: int = 0

    def __len__(self) -> int:
        if self.plan.batching.drop_last:
            return self._whole + len(self._divided)
        return -(-self._left // self.world_size)

    @property
    def near_end(self) -> int:
        """The step that lies halfway through the last round, or else the first."""
        last_round = self.plan.batches - int(self.plan.rounds[-2])
        return max(len(self) - last_round // (2 * self.world_size), 1)

    def after(self, steps: int) -> Position:
        """Returns the position after this many steps."""
        if steps == 0:
            return self.start
        if steps <= self._whole:
            return Position(self.start.batch + steps * self.world_size)
        return self._divided[steps - self._whole - 1][-1]

    def of_rank(self, rank: int) -> Iterator[RankSteps]:
        """Yields one rank's steps in order, many at a time but never from more than one round."""
        batch, end = self.start.batch + rank, self.start.batch + self._whole * self.world_size
        while batch < end:
            round_end = self.plan.rounds[np.searchsorted(self.plan.rounds, batch, "right")]
            stop = min(end, round_end, batch + _STEPS_AT_ONCE * self.world_size)
            batches = np.arange(batch, stop, self.world_size)
            starts = np.where(batches == self.start.batch, self.start.offset, 0)
            yield RankSteps(batches, starts, np.full(len(batches), _WHOLE))
            batch += len(batches) * self.world_size
        for bounds in self._divided:
            if rank + 1 < len(bounds):
                start, after = bounds[rank : rank + 2]
                yield RankSteps(
                    *np.array([[start.batch], [start.offset], [after.offset or _WHOLE]])
                )
            else:
                yield RankSteps(*np.zeros((3, 0), np.int64))

    def places(self, rank: int) -> Iterator[Position]:
        """Yields where each of one rank's steps starts. One without rows has the epoch's end."""
        for batches, starts, _ in self.of_rank(rank):
            yield from map(
                Position, batches.tolist() or [self.plan.batches], starts.tolist() or [0]
            )

    def windows_of(self, rank: int, round_: int) -> list[int]:
        """The windows that a rank starts a round with, in the order that it needs them."""
        if round_ + 1 >= len(self.plan.rounds):
            return []
        start, stop = self.plan.rounds[round_ : round_ + 2].tolist()
        first = start + (self.start.batch + rank - start) % self.world_size
        stop = min(
            stop,
            self.start.batch + self._whole * self.world_size,
            first + self.plan.lanes * self.world_size,
        )
        return self.plan.locate(np.arange(first, stop, self.world_size))[0].tolist()

    def totals(self, count: Count, every: int) -> list[int]:
        """Sums a count over all the ranks, for each group of `every` steps."""
        steps = len(self)
        marks = np.array([self.after(step) for step in (*range(0, steps, every), steps)])
        return self._totals_between(count, marks).tolist()

    def rows_dropped(self) -> int:
        marks = np.array([self.after(len(self)), Position(self.plan.batches)])
        return int(self._totals_between(count_rows, marks)[0])

    def _totals_between(self, count: Count, marks: np.ndarray) -> np.ndarray:
        batches, offsets = marks.T
        whole = self.plan.total(count, np.arange(batches[0], batches[-1]))
        before = bounds_of(whole)[batches - batches[0]]
        inside = offsets > 0
        before[inside] += self.plan.total(count, batches[inside], offsets[inside])
        return np.diff(before)

    @cached_property
    def _left(self) -> int:
        """The batches still to be handed out, in whole or in part."""
        if self.plan.batching.drop_last and self.plan.full_size:
            full = max(self.plan.size // self.plan.full_size - self.start.batch, 0)
            return full - full % self.world_size
        return self.plan.batches - self.start.batch

    @cached_property
    def _whole(self) -> int:
        """The steps that come before the divided ones."""
        if self.surplus:
            all_steps = self._with_surplus
            return min(all_steps._whole, max(len(all_steps) - self.surplus, 0))
        steps, spare = divmod(self._left, self.world_size)
        return max(steps - 1, 0) if spare else steps

    @cached_property
    def _divided(self) -> list[list[Position]]:
        """The bounds of the shares of each divided step. Later ranks may have none."""
        if self.surplus:
            return self._with_surplus._divided[: -self.surplus]
        position, steps = self.after(self._whole), []
        for count in range(-(-self._left // self.world_size) - self._whole, 0, -1):
            steps.append(self._divide(position, count * self.world_size)[: self.world_size + 1])
            position = steps[-1][-1]
        if self.plan.batching.drop_last:
            return [bounds for bounds in steps if len(bounds) > self.world_size]
        return steps

    @cached_property
    def _with_surplus(self) -> "EpochSteps":
        return replace(self, surplus=0)

    def _divide(self, start: Position, count: int) -> list[Position]:
        """The bounds of up to `count` shares of the rest of the epoch."""
        units = self.plan.units(np.arange(start.batch, self.plan.batches))
        batches = bounds_of(units)
        units[0] -= start.offset
        shares = start.offset + bounds_of(divide(units, count))
        numbers = np.searchsorted(batches, shares, "right") - 1
        offsets = shares - batches[numbers]
        return list(map(Position, (start.batch + numbers).tolist(), offsets.tolist()))
