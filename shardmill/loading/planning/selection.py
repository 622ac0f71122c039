"""Which rows and columns a loader reads, and what the plan needs to know of them."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from shardmill.base.errors import Error
from shardmill.formats.index_files import measured_columns, measures_sequences
from shardmill.formats.manifest import Column
from shardmill.kinds.preview import length_unit
from shardmill.loading.planning.balance import Balance
from shardmill.loading.planning.batching import Batching, round_up
from shardmill.loading.planning.counts import Count, count_learnt, count_tokens
from shardmill.loading.planning.given import Given
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.rank_steps import EpochSteps, Position
from shardmill.loading.planning.schedule import Schedule
from shardmill.loading.planning.shared_columns import shared_columns
from shardmill.loading.planning.slices import Component
from shardmill.loading.planning.subsets import Draw, Subset, slices_of
from shardmill.revisions.dataset import Dataset

log = logging.getLogger(__name__)

_ALONE = 'pass overlong="alone" to give each its own batch'


class Selection:
    """The rows and columns that a loader reads, and the components that they give each epoch."""

    def __init__(
        self,
        data: Dataset | Mix | Sequence[Dataset | Mix],
        columns: Sequence[str] | None,
        batching: Batching,
    ) -> None:
        self.schedule = Schedule(data, batching)
        self.mix, self.batching, self._names = self.schedule.mix, batching, columns
        self._longest_epoch: dict[Batching, int] = {}

    @cached_property
    def columns(self) -> dict[str, Column]:
        return shared_columns(self.mix, self._names)

    @cached_property
    def measured(self) -> list[str]:
        """The columns whose greatest length is a row's."""
        first, *others = (measured_columns(data.reader.manifest) for data in self.mix.datasets)
        if not first:
            raise Error(
                "max_tokens, pack and step_tokens count tokens, and the data has no sequence "
                "column. Give text a tokenizer or audio a sample_rate in params.yaml, or use "
                "batch_size."
            )
        if differing := [other for other in others if set(other) != set(first)]:
            raise Error(
                f"The mixed datasets are indexed by different columns, {first} and {differing[0]}. "
                "Give them the same index.length in params.yaml."
            )
        if self.batching.pack and not measures_sequences(self.mix.datasets[0].reader.manifest):
            raise Error(
                f"pack lays sequences side by side, and the rows are measured by {first[0]!r}, "
                "which is none. Use max_tokens alone, or name a sequence in index.length."
            )
        return first

    @cached_property
    def packed(self) -> list[str]:
        """The loaded columns that `pack` lays side by side."""
        return [n for n in self.columns if self.batching.pack and self.leader(n) in self.measured]

    @property
    def repeats(self) -> bool:
        """Whether an epoch can have some row more than once."""
        return self.schedule.repeats

    def leader(self, name: str) -> str:
        """Returns the sequence that a column is in step with, which for most is itself."""
        return self.mix.datasets[0].columns[name].follows or name

    def step_tokens(self, steps: EpochSteps, columns: Sequence[str], every: int) -> list[int]:
        """Counts the tokens of these columns, over all ranks, in each group of `every` steps."""
        subsets = self.subsets(steps.plan.epoch)
        by_column = (steps.totals(self._count_of(name, subsets), every) for name in columns)
        return list(map(sum, zip(*by_column, strict=True)))

    def plan(self, epoch: int) -> Plan:
        if epoch == self.schedule.continued_epoch:
            return self._plan(self.schedule.draws(epoch), epoch)
        return self.ordinary_plan(epoch)

    def ordinary_plan(self, epoch: int) -> Plan:
        """Plans an epoch that carries on from nothing, as long as `batching.epochs` asks."""
        batching, draws = self.batching, self.schedule.ordinary_draws
        if batching not in self._longest_epoch:
            plans = (self._plan(draws(other), other) for other in range(batching.epochs or 0))
            self._longest_epoch[batching] = max((plan.batches for plan in plans), default=0)
        return self._plan(draws(epoch), epoch, self._longest_epoch[batching])

    def subsets(self, epoch: int) -> list[Subset]:
        """Returns the subset behind each component of an epoch's plan."""
        return [draw.subset for draw in self.schedule.draws(epoch)]

    def given(self, epoch: int, position: Position | None) -> Given:
        """Returns what an epoch has given, with all that it carried on from, by a position.

        None stands for the epoch's end.
        """
        before = self.schedule.given_before(epoch)
        if position == Position():
            return before
        draws = self.schedule.draws(epoch)
        if position is None:
            return self.schedule.adding(before, draws, [slices_of(draws)])
        plan = self.plan(epoch)
        position.check(plan)
        return self.schedule.adding(before, draws, plan.given(*position))

    def check_lengths(self, overlong: str) -> None:
        """Refuse rows that no batch can hold, unless they may each have a batch to themselves."""
        if overlong not in ("error", "alone"):
            raise Error(f'overlong must be "error" or "alone", not {overlong!r}.')
        batching = self.batching
        room = batching.pack or batching.max_tokens
        if room is None or batching.cut:
            return
        columns, count, longest = " or ".join(map(repr, self.measured)), 0, 0
        for buckets in filter(None, (self._component(s).buckets for s in self.schedule.subsets)):
            padded = round_up(np.maximum(buckets.lengths, 1), batching.multiple)
            count += int(buckets.counts[padded > room].sum())
            longest = max(longest, int(buckets.lengths[-1]))
        if not count:
            return
        setting = "pack" if batching.pack else "max_tokens"
        measured = self.mix.datasets[0].columns[self.measured[0]]
        fact = (
            f"{count:,} of the rows are longer in {columns} than {setting}={room}; the longest "
            f"takes {longest} {length_unit(measured)}s"
        )
        remedy = "set max_length in params.yaml"
        if batching.multiple > 1:
            rounded = round_up(np.maximum(longest, 1), batching.multiple)
            fact += f", or {rounded} once padded to Padding(multiple={batching.multiple})"
            remedy = "lower that multiple" if longest <= room else remedy
        if overlong == "error" or batching.pack:
            other = "pass cut=True to cut rows" if batching.pack else _ALONE
            raise Error(f"{fact}. Raise {setting}, {other}, or {remedy}.")
        log.warning("%s. Each gets a batch of its own, which exceeds the budget.", fact)

    def announce(self) -> None:
        """Say which rows are repeated or left out."""
        stages = self.schedule.mixes
        if len(stages) > 1 or len(self.mix.datasets) > 1:
            log.info("Each epoch reads %s.", ", and then ".join(map(repr, stages)))
        for population, rows in self.schedule.quotas:
            if isinstance(population, Balance):
                each = rows / len(population.class_rows)
                log.info(
                    "Each epoch takes %.0f rows of each of %d classes, which is %.3g times over "
                    "the smallest class and %.3g times over the largest.",
                    each, len(population.class_rows),
                    each / population.class_rows.min(), each / population.class_rows.max(),
                )  # fmt: skip
        if (limit := self.batching.limit) is not None:
            warnings.warn(
                f"limit={limit}: this loader reads ONLY {min(limit, len(self.mix)):,} of "
                f"{len(self.mix):,} rows. Remove limit before real training.",
                stacklevel=3,
            )

    def describe_row(self, row_id: int) -> str:
        return f"row {row_id} ({self.mix.trace(row_id)})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "_components"}

    def _count_of(self, name: str, subsets: Sequence[Subset]) -> Count:
        """Returns the count of a column's tokens, which for a loss or tags are those learnt."""
        column, leader = self.columns.get(name), self.leader(name)
        is_cut = leader in self.measured
        if (
            column
            and column.follows
            and (column.number_dtype == np.bool_ or name in self.mix.classes)
        ):
            return partial(count_learnt, subsets, name, is_cut)
        return partial(count_tokens, [subset.measure([leader]) for subset in subsets], is_cut)

    def _plan(self, draws: Sequence[Draw], epoch: int, least: int = 0) -> Plan:
        described = {subset: self._component(subset) for subset in {d.subset for d in draws}}
        components = [
            replace(described[subset], start=start, rows=rows, blocks=blocks, phase=phase)
            for subset, start, rows, blocks, phase in draws
        ]
        return Plan(components, self.batching, epoch, least)

    def _component(self, subset: Subset) -> Component:
        component = self._components.get(subset) or subset.component(self.batching)
        if subset in self.schedule.subsets:  # any other belongs to one epoch
            self._components[subset] = component
        return component

    @cached_property
    def _components(self) -> dict[Subset, Component]:
        return {}
