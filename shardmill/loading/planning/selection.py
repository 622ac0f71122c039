"""Which rows and columns a loader reads, and what the plan needs to know of them."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from shardmill.base.errors import Error
from shardmill.formats.index_files import measured_columns
from shardmill.loading.planning.balance import Balance
from shardmill.loading.planning.batching import Batching, round_up
from shardmill.loading.planning.counts import Count, count_learnt, count_tokens
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.quotas import draws_of, quotas_of
from shardmill.loading.planning.rank_steps import EpochSteps
from shardmill.loading.planning.shared_columns import shared_columns
from shardmill.loading.planning.slices import Component
from shardmill.loading.planning.subsets import Draw, Subset
from shardmill.revisions.dataset import Dataset

log = logging.getLogger(__name__)

_ALONE = 'pass overlong="alone" to give each its own batch'


class Selection:
    """The rows and columns that a loader reads, and the components that they give each epoch."""

    def __init__(
        self, data: Dataset | Mix, columns: Sequence[str] | None, batching: Batching
    ) -> None:
        if not isinstance(data, Dataset | Mix):
            raise Error(
                f"Loader reads a Dataset or a Mix, not {type(data).__name__}. Open one with "
                'shardmill.Dataset("path/to/project").'
            )
        self.mix = data if isinstance(data, Mix) else Mix([data])
        self.batching = batching
        self.columns = shared_columns(self.mix, columns)
        self._quotas = quotas_of(self.mix, batching.limit, batching.seed)
        self._by_tokens = self.mix.by == "tokens" and batching.limit is None
        self._last_draws: dict[int, list[Draw]] = {}

    @cached_property
    def measured(self) -> list[str]:
        """The columns whose longest sequence is a row's length."""
        first, *others = (measured_columns(data.reader.manifest) for data in self.mix.datasets)
        if not first:
            raise Error(
                "max_tokens, pack and step_tokens count tokens, and the data has no sequence "
                "column. Give a text column a tokenizer in params.yaml, or use batch_size."
            )
        if differing := [other for other in others if set(other) != set(first)]:
            raise Error(
                f"The mixed datasets are indexed by different columns, {first} and {differing[0]}. "
                "Give them the same index.length in params.yaml."
            )
        return first

    @cached_property
    def packed(self) -> list[str]:
        """The loaded columns that `pack` lays side by side."""
        return [n for n in self.columns if self.batching.pack and self.leader(n) in self.measured]

    @property
    def repeats(self) -> bool:
        """Whether an epoch can have some row more than once."""
        return self._is_uneven or any(rows > population.size for population, rows in self._quotas)

    @property
    def varies_by_epoch(self) -> bool:
        """Whether the epochs differ in their rows, as where a subset is not taken whole."""
        is_whole = not self._is_uneven and all(
            rows % population.size == 0 for population, rows in self._quotas
        )
        return self.batching.shuffle and self.batching.limit is None and not is_whole

    def leader(self, name: str) -> str:
        """Returns the sequence that a column is in step with, which for most is itself."""
        return self.mix.datasets[0].columns[name].follows or name

    def step_tokens(self, steps: EpochSteps, columns: Sequence[str], every: int) -> list[int]:
        """Counts the tokens of these columns, over all ranks, in each group of `every` steps."""
        subsets = self.subsets(steps.plan.epoch)
        by_column = (steps.totals(self._count_of(name, subsets), every) for name in columns)
        return list(map(sum, zip(*by_column, strict=True)))

    def components(self, epoch: int) -> list[Component]:
        """Returns the input of an epoch's plan."""
        return [
            replace(
                self._components.get(subset) or subset.component(self.batching),
                start=start,
                rows=rows,
            )
            for subset, start, rows in self._draws(epoch)
        ]

    def subsets(self, epoch: int) -> list[Subset]:
        """Returns the subset behind each of those components."""
        return [draw.subset for draw in self._draws(epoch)]

    def check_lengths(self, overlong: str) -> None:
        """Refuse rows that no batch can hold, unless they may each have a batch to themselves."""
        if overlong not in ("error", "alone"):
            raise Error(f'overlong must be "error" or "alone", not {overlong!r}.')
        batching = self.batching
        room = batching.pack or batching.max_tokens
        if room is None or batching.cut:
            return
        columns, count, longest = " or ".join(map(repr, self.measured)), 0, 0
        for buckets in filter(None, (component.buckets for component in self._components.values())):
            padded = round_up(np.maximum(buckets.lengths, 1), batching.multiple)
            count += int(buckets.counts[padded > room].sum())
            longest = max(longest, int(buckets.lengths[-1]))
        if not count:
            return
        setting = "pack" if batching.pack else "max_tokens"
        fact = (
            f"{count:,} of the rows are longer in {columns} than {setting}={room}; the longest "
            f"takes {longest} tokens"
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
        if len(self.mix.datasets) > 1:
            log.info("Each epoch reads %r.", self.mix)
        for population, rows in self._quotas:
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

    @property
    def _is_uneven(self) -> bool:
        return self._by_tokens or any(
            isinstance(population, Balance) for population, _ in self._quotas
        )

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

    def _draws(self, epoch: int) -> list[Draw]:
        """Returns an epoch's draws. Those of the epoch before are kept, as it may still run."""
        epoch, last = epoch if self.varies_by_epoch else 0, self._last_draws
        if epoch not in last:
            last = {number: draws for number, draws in last.items() if number == epoch - 1}
            last[epoch] = draws_of(self._quotas, epoch, self._by_tokens)
            self._last_draws = last
        return last[epoch]

    @cached_property
    def _components(self) -> dict[Subset, Component]:
        """The component of each subset that an epoch can draw from."""
        subsets: list[Subset] = []
        for population, _ in self._quotas:
            subsets += population.subsets if isinstance(population, Balance) else [population]
        return {subset: subset.component(self.batching) for subset in subsets}
