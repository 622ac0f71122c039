"""What each dataset of a mix gives to an epoch, generation by generation."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardmill.loading.planning.balance import Balance, stocks_of
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.parts import Part, Turn
from shardmill.loading.planning.runs import apportion

# An epoch is divided into this many moments, at which the portions give their rows.
_MOMENTS = 1 << 40


class Portion(NamedTuple):
    """Each epoch takes the next `rows` rows of the stock or, in a mix by tokens, about as many."""

    stock: Part | Balance
    rows: int


def portions_of(mix: Mix, limit: int | None, seed: int) -> list[Portion]:
    portions: list[Portion] = []
    shares = mix.rows if limit is None else apportion(min(limit, len(mix)), mix.rows)
    for data, share, first_id in zip(mix.datasets, shares, mix.first_ids, strict=False):
        stocks = stocks_of(data.view, first_id, seed)
        sizes = [stock.size for stock in stocks]
        if limit is not None and share <= len(data):
            taken = np.diff(np.minimum(np.cumsum([0, *sizes]), share)).tolist()
        else:
            taken = apportion(share, sizes)
        portions += map(Portion, stocks, taken)
    return [portion for portion in portions if portion.rows]


def turns_of(portions: Sequence[Portion], epoch: int, by_tokens: bool) -> list[Turn]:
    """A stock that is not taken whole goes on where the last epoch ended."""
    starts, stops = (
        _given_by_tokens(portions, done) if by_tokens else [done * rows for _, rows in portions]
        for done in (epoch, epoch + 1)
    )
    return [
        turn
        for (stock, _), start, stop in zip(portions, starts, stops, strict=True)
        if start < stop
        for turn in stock.turns(start, stop - start)
    ]


def _given_by_tokens(portions: Sequence[Portion], epochs: int) -> list[int]:
    """The rows that each has given after some epochs, if each gives tokens at a steady rate.

    A fixed number of rows from each would meet the shares of tokens only on average. Here an
    epoch ends at the moment when all together have given its rows, so it meets them itself.
    """

    def given(moment: int) -> list[int]:
        laps = ((s, Fraction(moment * rows, _MOMENTS * s.size)) for s, rows in portions)
        return [stock.rows_after(some) if moment else 0 for stock, some in laps]

    total = epochs * sum(rows for _, rows in portions)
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
