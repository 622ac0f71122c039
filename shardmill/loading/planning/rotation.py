"""Going through some rows from any of them on, at a steady rate of rows or of tokens."""

from fractions import Fraction
from functools import cached_property
from math import ceil, floor

import numpy as np

from shardmill.loading.planning.given import Level
from shardmill.loading.planning.ranges import bounds_of
from shardmill.loading.planning.slices import Measure
from shardmill.loading.planning.subsets import Draw


class Rotation:
    """A level's rows in stored order, from its generation's row `origin` on, and round again."""

    def __init__(self, level: Level, origin: int = 0) -> None:
        self._subset, self._blocks = level.subset, level.blocks
        self._bounds = bounds_of(level.block_rows)
        self.size = int(self._bounds[-1])
        self._start = self._rows_before(origin) % self.size

    def draws(self, first: int, rows: int) -> list[Draw]:
        return [Draw(self._subset, (self._start + first) % self.size, rows, self._blocks)]

    @property
    def tokens(self) -> int:
        return int(self._token_bounds[-1])

    def rows_after(self, laps: Fraction) -> int:
        """Returns the number of rows that comes nearest to its tokens `laps` times over."""
        if not self.tokens or laps.denominator == 1:
            return floor(laps * self.size)
        whole, rest = divmod(self._tokens_before_start + round(laps * self.tokens), self.tokens)
        block = int(np.searchsorted(self._token_bounds, rest, "right")) - 1
        inside = int(np.abs(self._tokens_before_rows(block) - rest).argmin())
        rows = whole * self.size + int(self._bounds[block]) + inside - self._start
        return min(max(rows, floor(laps) * self.size), ceil(laps) * self.size)

    def _rows_before(self, origin: int) -> int:
        if self._subset.chosen is not None:
            return int(np.searchsorted(self._subset.chosen, origin))
        block = int(np.searchsorted(self._subset_bounds, origin, "right")) - 1
        inside = origin - int(self._subset_bounds[block])
        return min(int(self._bounds[block]) + inside, int(self._bounds[block + 1]))

    def _tokens_before_rows(self, block: int) -> np.ndarray:
        """Returns the tokens before each row of a block, and before its end."""
        lengths = self._measure(np.arange(*self._subset_bounds[block : block + 2]))
        return self._token_bounds[block] + bounds_of(lengths)

    @cached_property
    def _tokens_before_start(self) -> int:
        block = int(np.searchsorted(self._bounds, self._start, "right")) - 1
        return int(self._tokens_before_rows(block)[self._start - self._bounds[block]])

    @cached_property
    def _token_bounds(self) -> np.ndarray:
        tokens = self._subset.block_tokens
        return bounds_of(tokens if self._blocks is None else tokens * self._blocks)

    @cached_property
    def _subset_bounds(self) -> np.ndarray:
        return bounds_of(self._subset.block_rows)

    @cached_property
    def _measure(self) -> Measure:
        return self._subset.measure()
