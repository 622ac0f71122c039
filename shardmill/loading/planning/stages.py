"""Stages: drawing a mix's rows after others have been given, the least given first.

Each dataset gives its rows at a steady rate from the stage's start, at time 0, to its end, at
about time 1. It goes through its levels from the lowest up, and then through all its rows again
and again. A new phase starts whenever a dataset moves on, so that no window shuffles a repeat in
among rows that have yet to come.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from math import floor

import numpy as np

from shardmill.base.errors import Error
from shardmill.loading.planning.balance import Balance
from shardmill.loading.planning.given import Given, Level
from shardmill.loading.planning.quotas import rows_at_total
from shardmill.loading.planning.ranges import apportion
from shardmill.loading.planning.rotation import Rotation
from shardmill.loading.planning.subsets import Draw, Subset
from shardmill.revisions.dataset import Dataset


@dataclass(frozen=True)
class Member:
    """A dataset of a stage. It has `size` rows, and its share is `rows`, or else `tokens`.

    An epoch's stages together take it `laps` times through its rows.
    """

    data: Dataset
    populations: Sequence[Subset | Balance]
    size: int
    rows: int
    tokens: int | None = None
    laps: Fraction = Fraction(0)

    @cached_property
    def all_tokens(self) -> int:
        return sum(population.tokens for population in self.populations)

    @property
    def subsets(self) -> Sequence[Subset]:
        return [subset for population in self.populations for subset in population.subsets]

    @property
    def own_laps(self) -> Fraction:
        """The times that this stage takes it through its rows."""
        if self.tokens:
            return Fraction(self.tokens, self.all_tokens)
        return Fraction(self.rows, self.size or 1)


class Supply:
    """A member's rows, by the times that they have been given."""

    def __init__(self, member: Member, given: Given) -> None:
        self.member, self._given = member, given
        self._balance = next((p for p in member.populations if isinstance(p, Balance)), None)
        self._levels = [own for s in member.subsets for own in given.levels(member.data, s)]

    @property
    def size(self) -> int:
        return sum(level.size for level in self._levels)

    @property
    def unseen(self) -> int:
        return sum(level.size for level in self._levels if not level.times)

    @property
    def unspent(self) -> int:
        """Its size less the rows that it has given, which repeats can make negative."""
        return self.member.size - sum(level.times * level.size for level in self._levels)

    @property
    def left(self) -> int:
        """The rows that complete one pass over it."""
        return max(self.unspent, 0) if self._balance else self.unseen

    def flows(self, laps: Fraction, epoch: int, by_tokens: bool) -> list["_Flow"]:
        """Schedules its rows, at the rate of `laps` passes over them in a stage."""
        if not laps:
            return []
        if self._balance:
            times = np.concatenate([self._times(subset) for subset in self._balance.subsets])
            series = self._balance.least_given_first(times, epoch)
            return [_Flow(series, Fraction(0), 1 / laps, by_tokens, is_endless=True)]

        def amount(rotations: Sequence[Rotation]) -> int:
            return sum(r.tokens if by_tokens else r.size for r in rotations)

        origins = {s.generation: self._origin(s, epoch, by_tokens) for s in self.member.subsets}
        whole = [Rotation(Level(0, s), origins[s.generation]) for s in self.member.subsets]
        all_times = sorted({level.times for level in self._levels})
        flows, begin = [], Fraction(0)
        # The top level needs no turn of its own, as the others have caught up with it by then.
        for count in all_times[:-1] if all_times[-1] else all_times:
            levels = [level for level in self._levels if level.times == count]
            rotations = [Rotation(level, origins[level.subset.generation]) for level in levels]
            duration = amount(rotations) / (laps * amount(whole))
            flows += [_Flow(rotation, begin, duration, by_tokens) for rotation in rotations]
            begin += duration
        return flows + [_Flow(r, begin, 1 / laps, by_tokens, is_endless=True) for r in whole]

    def _origin(self, subset: Subset, epoch: int, by_tokens: bool) -> int:
        """Returns the stored row at which the epochs before this one have left off."""
        laps = epoch * self.member.laps % 1
        rows = Rotation(Level(0, subset)).rows_after(laps) if by_tokens else laps * subset.size
        return int(subset.stored(np.array([floor(rows) % subset.size]))[0])

    def _times(self, subset: Subset) -> np.ndarray:
        tally = self._given.tally(self.member.data, subset.generation)
        rows = np.arange(subset.size)
        return tally.times(subset.stored(rows)) if tally else np.zeros_like(rows)


@dataclass(frozen=True)
class Stage:
    """One mix of an epoch. Unless it `is_sized`, it is shorter by what has been given of it."""

    members: Sequence[Member]
    by_tokens: bool
    is_sized: bool

    @property
    def is_whole(self) -> bool:
        """Whether it asks for each row of each dataset once."""
        is_weighted = self.by_tokens or any(m.rows != m.size for m in self.members)
        return not (self.is_sized or is_weighted)

    def supplies(self, given: Given) -> list[Supply]:
        return [Supply(member, given) for member in self.members]

    def shares(self, supplies: Sequence[Supply]) -> list[int]:
        """Returns the rows that are still to come from each member."""
        rows = [member.rows for member in self.members]
        if self.is_sized:
            return rows
        if self.is_whole:
            return [supply.left for supply in supplies]
        return apportion(max(sum(supply.unspent for supply in supplies), 0), rows)

    def phases(self, given: Given, epoch: int) -> list[list[Draw]]:
        """Returns the draws of each phase. A stage of which nothing is left starts afresh."""
        supplies = self.supplies(given)
        shares = self.shares(supplies)
        if not any(shares):
            shares = [member.rows for member in self.members]
        by_member = [
            supply.flows(replace(supply.member, rows=rows).own_laps, epoch, self.by_tokens)
            for supply, rows in zip(supplies, shares, strict=True)
        ]
        flows = [flow for own in by_member for flow in own]
        if tokens := sum(member.tokens or 0 for member in self.members):
            totals = [flow.rows_at(Fraction(1)) for flow in flows]
            if not any(totals):
                raise Error(
                    f"Mix(tokens={tokens}) is too small to give one row. Raise tokens: it is the "
                    "size of a whole epoch or stage, not of a batch."
                )
        elif self.by_tokens:
            totals = _totals(flows, sum(shares))
        else:
            totals = [total for own in map(_totals, by_member, shares) for total in own]
        drawn = [(flow, total) for flow, total in zip(flows, totals, strict=True) if total]
        begins = sorted({flow.begin for flow, _ in drawn})
        phases: list[list[Draw]] = [[] for _ in begins]
        for flow, total in drawn:
            bounds = [0, *(min(flow.rows_at(time), total) for time in begins[1:]), total]
            for phase, (start, stop) in zip(phases, pairwise(bounds), strict=True):
                if start < stop:
                    phase += flow.series.draws(start, stop - start)
        return [phase for phase in phases if phase]


@dataclass(frozen=True)
class _Flow:
    """A series of rows that comes steadily from the time `begin` on, a lap in each `duration`."""

    series: Rotation | Balance
    begin: Fraction
    duration: Fraction
    by_tokens: bool
    is_endless: bool = False

    def rows_at(self, time: Fraction) -> int:
        if not self.is_endless and time >= self.begin + self.duration:
            return self.series.size
        if time <= self.begin:
            return 0
        laps = (time - self.begin) / self.duration
        return self.series.rows_after(laps) if self.by_tokens else floor(laps * self.series.size)


def _totals(flows: Sequence[_Flow], rows: int) -> list[int]:
    return rows_at_total(lambda time: [flow.rows_at(time) for flow in flows], rows)
