"""Which rows and columns a loader reads, and what the plan needs to know of them."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from shardmill.base.errors import Error
from shardmill.formats.index_files import measured_columns
from shardmill.loading.planning.balance import Balance
from shardmill.loading.planning.batching import Batching, round_up
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.parts import Part, Turn
from shardmill.loading.planning.pieces import Span
from shardmill.loading.planning.portions import portions_of, turns_of
from shardmill.loading.planning.rank_steps import Steps
from shardmill.loading.planning.shared_columns import shared_columns
from shardmill.revisions.dataset import Dataset

log = logging.getLogger(__name__)

_ALONE = 'pass overlong="alone" to give each its own batch'


class Selection:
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
        self._portions = portions_of(self.mix, batching.limit, batching.seed)
        self._by_tokens = self.mix.by == "tokens" and batching.limit is None
        self._last_turns: dict[int, list[Turn]] = {}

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
        return self._is_uneven or any(rows > stock.size for stock, rows in self._portions)

    @property
    def moves_on(self) -> bool:
        """Whether the epochs differ in their rows, as where a part is not taken whole."""
        is_whole = not self._is_uneven and all(rows % s.size == 0 for s, rows in self._portions)
        return self.batching.shuffle and self.batching.limit is None and not is_whole

    def leader(self, name: str) -> str:
        """The sequence that a column is in step with, which for most is the column itself."""
        return self.mix.datasets[0].columns[name].follows or name

    def step_tokens(self, steps: Steps, columns: Sequence[str], every: int) -> list[int]:
        """The tokens of these columns, over all ranks, in each run of `every` steps."""
        by_column = (
            steps.totals(
                [part.measure([name]) for part in self.parts(steps.plan.epoch)],
                every,
                is_cut=name in self.measured,
            )
            for name in map(self.leader, columns)
        )
        return list(map(sum, zip(*by_column, strict=True)))

    def spans(self, epoch: int) -> list[Span]:
        """The plan's input."""
        return [
            replace(self._spans.get(part) or part.span(self.batching), start=start, rows=rows)
            for part, start, rows in self._turns(epoch)
        ]

    def parts(self, epoch: int) -> list[Part]:
        """The part behind each of those spans."""
        return [turn.part for turn in self._turns(epoch)]

    def check_lengths(self, overlong: str) -> None:
        """Refuse rows that no batch can hold, unless they may each have a batch to themselves."""
        if overlong not in ("error", "alone"):
            raise Error(f'overlong must be "error" or "alone", not {overlong!r}.')
        batching = self.batching
        room = batching.pack or batching.max_tokens
        if room is None or batching.cut:
            return
        columns, count, longest = " or ".join(map(repr, self.measured)), 0, 0
        for buckets in filter(None, (span.buckets for span in self._spans.values())):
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
        for stock, rows in self._portions:
            if isinstance(stock, Balance):
                each = rows / len(stock.class_rows)
                log.info(
                    "Each epoch takes %.0f rows of each of %d classes, which is %.3g times over "
                    "the smallest class and %.3g times over the largest.",
                    each, len(stock.class_rows),
                    each / stock.class_rows.min(), each / stock.class_rows.max(),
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
        return {name: value for name, value in self.__dict__.items() if name != "_spans"}

    @property
    def _is_uneven(self) -> bool:
        return self._by_tokens or any(isinstance(stock, Balance) for stock, _ in self._portions)

    def _turns(self, epoch: int) -> list[Turn]:
        """Those of the epoch before are kept too, as that may still be running."""
        epoch, last = epoch if self.moves_on else 0, self._last_turns
        if epoch not in last:
            last = {number: turns for number, turns in last.items() if number == epoch - 1}
            last[epoch] = turns_of(self._portions, epoch, self._by_tokens)
            self._last_turns = last
        return last[epoch]

    @cached_property
    def _spans(self) -> dict[Part, Span]:
        """All the rows that any epoch can take."""
        by_stock = (s.parts if isinstance(s, Balance) else [s] for s, _ in self._portions)
        return {part: part.span(self.batching) for parts in by_stock for part in parts}
