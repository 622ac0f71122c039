"""The schedule: which rows each epoch draws from a loader's data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from shardmill.base.errors import Error
from shardmill.loading.planning.balance import Balance, populations_of
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.given import Given
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.quotas import draws_of, quotas_of
from shardmill.loading.planning.ranges import apportion
from shardmill.loading.planning.slices import BlockSlices
from shardmill.loading.planning.stages import Member, Stage
from shardmill.loading.planning.subsets import Draw, Subset, slices_of
from shardmill.revisions.dataset import Dataset


class Schedule:
    """The draws of each epoch, from one mix or from several `mixes` in turn.

    `mix` has all their datasets, and numbers the rows. One mix that is sized by rows draws its
    quotas. Anything else is drawn in stages, and so is the epoch that carries on from earlier ones.
    """

    def __init__(self, data: Dataset | Mix | Sequence[Dataset | Mix], batching: Batching) -> None:
        self.mixes = _mixes(data)
        self.mix = self.mixes[0] if len(self.mixes) == 1 else _union(self.mixes)
        self._limit, self._shuffle = batching.limit, batching.shuffle
        self._populations = [
            populations_of(data.view, first_id, batching.seed)
            for data, first_id in zip(self.mix.datasets, self.mix.first_ids, strict=False)
        ]
        self.quotas = quotas_of(self.mix, self._populations, batching.limit)
        self.is_staged = len(self.mixes) > 1 or self.mix.tokens is not None
        self._by_tokens = self.mix.by == "tokens" and batching.limit is None
        self._last_draws: dict[int, list[Draw]] = {}
        self.carry_on(None, Given)

    def carry_on(self, epoch: int | None, earlier: Callable[[], Given]) -> None:
        """Has one epoch, or none, come after the rows that `earlier` returns when it is needed."""
        self.continued_epoch, self._earlier = epoch, earlier
        self._continued_draws: list[Draw] | None = None

    def given_before(self, epoch: int) -> Given:
        return self._earlier() if epoch == self.continued_epoch else Given()

    def draws(self, epoch: int) -> list[Draw]:
        if epoch != self.continued_epoch:
            return self.ordinary_draws(epoch)
        if self._continued_draws is None:
            self._continued_draws = self._staged_draws(self._earlier(), epoch)
        return self._continued_draws

    def ordinary_draws(self, epoch: int) -> list[Draw]:
        """Returns an epoch's draws. Those of the epoch before are kept, as it may still run."""
        epoch, last = epoch if self.varies_by_epoch else 0, self._last_draws
        if epoch not in last:
            last = {number: draws for number, draws in last.items() if number == epoch - 1}
            if self.is_staged:
                last[epoch] = self._staged_draws(Given(), epoch)
            else:
                last[epoch] = draws_of(self.quotas, epoch, self._by_tokens)
            self._last_draws = last
        return last[epoch]

    def adding(self, given: Given, draws: Sequence[Draw], lots: Iterable[BlockSlices]) -> Given:
        """Returns `given` with some slices of these draws."""
        subsets = [draw.subset for draw in draws]
        datasets = [self.mix.datasets[self.mix.locate(subset.first_id)[0]] for subset in subsets]
        return given.plus(datasets, subsets, lots)

    @property
    def subsets(self) -> list[Subset]:
        """The subsets that an epoch can draw from."""
        if self.is_staged or self.continued_epoch is not None:
            members = (member for stage in self.stages for member in stage.members if member.rows)
            return list(dict.fromkeys(s for member in members for s in member.subsets))
        return [subset for population, _ in self.quotas for subset in population.subsets]

    @property
    def repeats(self) -> bool:
        """Whether an epoch can have some row more than once."""
        return self._is_uneven or any(rows > population.size for population, rows in self.quotas)

    @property
    def varies_by_epoch(self) -> bool:
        """Whether the epochs differ in their rows, as where a subset is not taken whole."""
        is_whole = not self._is_uneven and all(
            rows % population.size == 0 for population, rows in self.quotas
        )
        return self._goes_on and not is_whole

    @property
    def rows_can_differ(self) -> bool:
        """Whether two ordinary epochs could have different numbers of rows."""
        is_by_tokens = any(mix.tokens for mix in self.mixes)
        takes_what_is_left = any(not mix.is_sized for mix in self.mixes[1:])
        return self._goes_on and (is_by_tokens or takes_what_is_left)

    @cached_property
    def stages(self) -> list[Stage]:
        if self._limit is None:
            stages = list(map(self._stage, self.mixes))
        else:
            limits = apportion(min(self._limit, len(self.mix)), list(map(len, self.mixes)))
            stages = list(map(self._limited, self.mixes, limits))
        laps: dict[object, Fraction] = defaultdict(Fraction)
        for member in (member for stage in stages for member in stage.members):
            laps[_name(member.data)] += member.own_laps
        return [
            replace(stage, members=[replace(m, laps=laps[_name(m.data)]) for m in stage.members])
            for stage in stages
        ]

    @property
    def _goes_on(self) -> bool:
        """Whether a dataset that is taken in part goes on next epoch where it stopped."""
        return self._shuffle and self._limit is None

    @property
    def _is_uneven(self) -> bool:
        is_balanced = any(isinstance(population, Balance) for population, _ in self.quotas)
        return self.is_staged or self._by_tokens or is_balanced

    def _staged_draws(self, given: Given, epoch: int) -> list[Draw]:
        draws: list[Draw] = []
        phases = 0
        for stage in self.stages:
            own = []
            for phase in stage.phases(given, epoch if self._goes_on else 0):
                own += [draw._replace(phase=phases) for draw in phase]
                phases += 1
            if stage is not self.stages[-1]:
                given = self.adding(given, own, [slices_of(own)])
            draws += own
        return draws

    def _stage(self, mix: Mix) -> Stage:
        places: Sequence[int] = range(len(mix.datasets))
        if mix is not self.mix:
            names = list(map(_name, self.mix.datasets))
            places = [names.index(_name(data)) for data in mix.datasets]
        tokens: Sequence[int | None] = mix.tokens or [None for _ in places]
        members = [
            Member(data, self._populations[place], len(data), rows, own_tokens)
            for data, place, rows, own_tokens in zip(
                mix.datasets, places, mix.rows, tokens, strict=True
            )
        ]
        return Stage(members, mix.by == "tokens", mix.is_sized)

    def _limited(self, mix: Mix, limit: int) -> Stage:
        """Returns a stage of `limit` rows, whose datasets end where their shares of those do."""
        members = []
        for member, rows in zip(self._stage(mix).members, apportion(limit, mix.rows), strict=True):
            populations = member.populations
            if member.data.view.classes is None:
                populations = _first_rows(member.subsets, rows)
            members.append(Member(member.data, populations, min(member.size, rows), rows))
        is_repeated = any(member.rows > member.size for member in members)
        return Stage(members, by_tokens=False, is_sized=is_repeated or len(self.mixes) > 1)


def _mixes(data: Dataset | Mix | Sequence[Dataset | Mix]) -> list[Mix]:
    stages = data if isinstance(data, list | tuple) else [data]
    if not stages:
        raise Error("The Loader's list of stages is empty. Give it at least one Dataset or Mix.")
    mixes = []
    for stage in stages:
        if not isinstance(stage, Dataset | Mix):
            found = type(stage).__name__ + ("" if stage is data else " as a stage")
            raise Error(
                f"Loader reads a Dataset, a Mix or a list of them, not {found}. "
                'Open one with shardmill.Dataset("path/to/project").'
            )
        mixes.append(stage if isinstance(stage, Mix) else Mix([stage]))
    return mixes


def _union(mixes: Sequence[Mix]) -> Mix:
    """Returns each dataset once, in the order in which they first come, with all its shares."""
    datasets: dict[object, Dataset] = {}
    rows: dict[object, int] = defaultdict(int)
    for mix in mixes:
        for data, share in zip(mix.datasets, mix.rows, strict=True):
            datasets.setdefault(_name(data), data)
            rows[_name(data)] += share
    return Mix._of_shares(list(datasets.values()), list(rows.values()))


def _name(data: Dataset) -> object:
    return data.revision, data.split, data.view.name


def _first_rows(subsets: Sequence[Subset], rows: int) -> list[Subset]:
    first = []
    for subset in subsets:
        if rows >= subset.size:
            first.append(subset)
        elif rows > 0:
            first.append(replace(subset, chosen=subset.stored(np.arange(rows))))
        rows -= subset.size
    return first
