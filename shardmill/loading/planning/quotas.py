"""Quotas: how many rows each dataset of a mix gives to an epoch, and which ones."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardmill.loading.planning.balance import Balance
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.ranges import apportion
from shardmill.loading.planning.subsets import Draw, Subset

# An epoch is divided into this many moments, at which the quotas give their rows.
_MOMENTS = 1 << 40


class Quota(NamedTuple):
    """The rows that each epoch draws from a population. In a mix by tokens it is an average."""

    population: Subset | Balance
    rows: int


def quotas_of(
    mix: Mix, by_dataset: Sequence[Sequence[Subset | Balance]], limit: int | None
) -> list[Quota]:
    """Shares each dataset's rows in an epoch among its populations."""
    quotas: list[Quota] = []
    shares = mix.rows if limit is None else apportion(min(limit, len(mix)), mix.rows)
    for data, share, populations in zip(mix.datasets, shares, by_dataset, strict=True):
        sizes = [population.size for population in populations]
        if limit is not None and share <= len(data):
            taken = np.diff(np.minimum(np.cumsum([0, *sizes]), share)).tolist()
        else:
            taken = apportion(share, sizes)
        quotas += map(Quota, populations, taken)
    return [quota for quota in quotas if quota.rows]


def draws_of(quotas: Sequence[Quota], epoch: int, by_tokens: bool) -> list[Draw]:
    """Returns an epoch's draws. A population that is not taken whole goes on where it stopped."""
    starts, stops = (
        _given_by_tokens(quotas, done) if by_tokens else [done * rows for _, rows in quotas]
        for done in (epoch, epoch + 1)
    )
    return [
        draw
        for (population, _), start, stop in zip(quotas, starts, stops, strict=True)
        if start < stop
        for draw in population.draws(start, stop - start)
    ]


def _given_by_tokens(quotas: Sequence[Quota], epochs: int) -> list[int]:
    """Returns the rows of each quota after some epochs, if each gives tokens at a steady rate.

    A fixed number of rows from each would meet the shares of tokens only on average. Here an epoch
    ends at the moment when all together have given its rows, so it meets them itself.
    """
    return rows_at_total(
        lambda time: [source.rows_after(time * rows / source.size) for source, rows in quotas],
        epochs * sum(rows for _, rows in quotas),
    )


def rows_at_total(rows_at: Callable[[Fraction], list[int]], total: int) -> list[int]:
    """Returns some counts, which rise with time, at the moment when they add up to `total`."""

    def given(moment: int) -> list[int]:
        counts = rows_at(Fraction(moment, _MOMENTS))
        return counts if moment else [0] * len(counts)

    early, late = 0, _MOMENTS
    while sum(given(late)) < total:
        late *= 2
    while late - early > 1:
        middle = (early + late) // 2
        early, late = (middle, late) if sum(given(middle)) < total else (early, middle)
    rows = given(early)
    # Of the rows that come at the very moment, as many as are needed.
    for place, most in enumerate(given(late)):
        rows[place] = min(most, rows[place] + total - sum(rows))
    return rows
