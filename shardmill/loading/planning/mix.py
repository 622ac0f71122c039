"""Several datasets read as one, in chosen proportions."""

import logging
import math
import operator
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from numbers import Real
from typing import Literal

from shardmill.base.errors import Error
from shardmill.formats.index_files import measured_columns
from shardmill.loading.planning.balance import populations_of
from shardmill.loading.planning.batching import whole_number
from shardmill.loading.planning.ranges import apportion
from shardmill.revisions.dataset import Dataset
from shardmill.revisions.reader import Origin

log = logging.getLogger(__name__)


class Mix:
    """An epoch of `rows` rows, shared among `datasets` in proportion to `weights`.

    By default an epoch has as many rows as the datasets together, and the weights are their
    sizes. `rows[i]` is then what dataset i gives each epoch, and `repeats[i]` how often that
    takes it through its rows. Row ids count through the datasets in order.

    With `by="tokens"` the weights are shares of the epoch's tokens, and `rows` are averages.
    `tokens=N` sizes the epoch by tokens in place of `rows`, and implies that. `tokens[i]` is then
    what dataset i gives, to the nearest rows.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        weights: Sequence[float] | None = None,
        *,
        rows: int | None = None,
        tokens: float | None = None,
        by: Literal["rows", "tokens"] | None = None,
    ) -> None:
        if not (
            isinstance(datasets, list | tuple)
            and datasets
            and all(isinstance(data, Dataset) for data in datasets)
        ):
            raise Error("Mix takes a list of datasets, as in Mix([first, second], [0.8, 0.2]).")
        if by not in (None, "rows", "tokens"):
            raise Error(f'by must be "rows" or "tokens", not {by!r}.')
        if tokens is not None:
            if rows is not None or by == "rows":
                other = 'by="rows"' if rows is None else "rows"
                raise Error(f"tokens sizes and weighs a Mix by tokens, so leave out {other}.")
            amounts = _token_shares(datasets, weights, tokens)
            averages = [math.ceil(count) for count in map(_in_rows, amounts, datasets)]
            self._share(datasets, averages, "tokens", amounts, is_sized=True)
            return
        if by == "tokens" and weights is None:
            log.warning('by="tokens" has no effect without weights: the shares are the sizes.')
            by = "rows"
        sizes = [len(data) for data in datasets]
        total = sum(sizes) if rows is None else whole_number("rows", rows, least=1)
        shares: Sequence[float] = sizes if weights is None else _checked(weights, datasets)
        if by == "tokens":
            shares = list(map(_in_rows, shares, datasets))
        self._share(datasets, apportion(total, shares), by or "rows", is_sized=rows is not None)

    @classmethod
    def _of_shares(
        cls,
        datasets: Sequence[Dataset],
        rows: Sequence[int],
        by: str = "rows",
        tokens: Sequence[int] | None = None,
        is_sized: bool = False,
    ) -> "Mix":
        """Makes the mix whose shares have been worked out before, as a state holds them."""
        mix = cls.__new__(cls)
        mix._share(datasets, rows, by, tokens, is_sized)
        return mix

    def _share(
        self,
        datasets: Sequence[Dataset],
        rows: Sequence[int],
        by: str,
        tokens: Sequence[int] | None = None,
        is_sized: bool = False,
    ) -> None:
        self.datasets, self.rows, self.by = tuple(datasets), list(rows), by
        self.tokens = None if tokens is None else list(tokens)
        self.is_sized = is_sized
        self.repeats = [n / max(len(data), 1) for n, data in zip(rows, datasets, strict=True)]
        self.first_ids = [0, *accumulate(data.view.first_ids[-1] for data in datasets)]

    @property
    def classes(self) -> dict[str, list[str | int]]:
        """Each label's longest list of classes. Loader checks that the others agree with it."""
        found: dict[str, list[str | int]] = {}
        for data in self.datasets:
            for name, classes in data.classes.items():
                found[name] = max(found.get(name, []), classes, key=len)
        return found

    def locate(self, row_id: int) -> tuple[int, int]:
        """Turns a batch's `row_id` into the position of its dataset and the row's id there."""
        row_id = whole_number("A row id", operator.index(row_id), below=self.first_ids[-1])
        position = bisect_right(self.first_ids, row_id) - 1
        return position, row_id - self.first_ids[position]

    def trace(self, row_id: int) -> Origin:
        position, row = self.locate(row_id)
        return self.datasets[position].trace(row)

    def __len__(self) -> int:
        return sum(self.rows)

    def __repr__(self) -> str:
        shares = zip(self.datasets, self.rows, self.repeats, strict=True)
        described = (
            f"{data!r}: {rows:,} rows, {times:.3g} times over" for data, rows, times in shares
        )
        return f"Mix({'; '.join(described)})"


def _in_rows(tokens: float, data: Dataset) -> float:
    """The rows of a dataset that hold this many tokens, on average."""
    return tokens / _tokens_of(data) * len(data) if tokens else 0


def _token_shares(
    datasets: Sequence[Dataset], weights: Sequence[float] | None, tokens: float
) -> list[int]:
    """Shares `tokens`, which may be written as 9e9, among the datasets."""
    is_whole_float = isinstance(tokens, float) and tokens.is_integer()
    total = whole_number("tokens", int(tokens) if is_whole_float else tokens, least=1)
    if weights is not None:
        return apportion(total, _checked(weights, datasets))
    return apportion(total, [len(data) and _tokens_of(data) for data in datasets])


def _tokens_of(data: Dataset) -> int:
    populations = populations_of(data.view) if measured_columns(data.reader.manifest) else []
    if not (total := sum(population.tokens for population in populations)):
        raise Error(
            f'by="tokens" counts tokens, and {data!r} has none. Give a text column a tokenizer in '
            "params.yaml, or mix by rows."
        )
    return total


def _checked(weights: Sequence[float], datasets: Sequence[Dataset]) -> list[float]:
    given = list(weights) if hasattr(weights, "__iter__") else []
    if not (
        len(given) == len(datasets)
        and all(isinstance(w, Real) and math.isfinite(w) and w >= 0 for w in given)
        and any(given)
    ):
        raise Error(
            f"weights is {weights!r}. Give {len(datasets)} numbers, one for each dataset, "
            "none negative and not all zero."
        )
    for data, weight in zip(datasets, given, strict=True):
        if weight and not len(data):
            raise Error(f"{data!r} has no rows to mix in. Give it the weight 0, or leave it out.")
    return [float(weight) for weight in given]
