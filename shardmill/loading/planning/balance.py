"""Giving each class of a balanced view an equal share of an epoch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from shardmill.loading.planning.hashing import derive, permutation
from shardmill.loading.planning.parts import Part, Turn
from shardmill.loading.planning.runs import bounds_of
from shardmill.revisions.views import View


class Balance:
    """An endless series of rows, which goes round the classes, and in each class round its rows.

    An epoch is a stretch of the series, put back in stored order. It is thus planned like any
    view, and the rows of all the classes come from one read of their block.
    """

    def __init__(self, parts: Sequence[Part], classes: np.ndarray, seed: int) -> None:
        self.parts, self._classes, self._seed = parts, classes, seed
        counts = np.bincount(classes)
        self.class_rows = counts[counts > 0]
        self.size = len(classes)

    def turns(self, first: int, rows: int) -> list[Turn]:
        """Rows `first` to `first + rows` of the series."""
        rounds, begun = divmod(first, len(self.class_rows))
        nth, classes = np.divmod(np.arange(begun, begun + rows), len(self.class_rows))
        nth += np.array([rounds % size for size in self.class_rows.tolist()])[classes]
        nth %= self.class_rows[classes]
        taken = np.sort(self._by_class[bounds_of(self.class_rows)[classes] + nth])
        firsts = bounds_of([part.size for part in self.parts]).tolist()
        by_part = np.split(taken, np.searchsorted(taken, firsts[1:-1]))
        return [
            Turn(replace(part, chosen=part.stored(some - start)), 0, len(some))
            for part, some, start in zip(self.parts, by_part, firsts, strict=False)
            if len(some)
        ]

    @cached_property
    def tokens(self) -> int:
        """Those in `size` rows of the series, on average."""
        lengths = np.concatenate([part.measure()(np.arange(part.size)) for part in self.parts])
        totals = np.add.reduceat(lengths[self._by_class], bounds_of(self.class_rows)[:-1])
        return round(self.size * math.fsum(totals / self.class_rows) / len(self.class_rows))

    def rows_after(self, laps: Fraction) -> int:
        return math.floor(laps * self.size)

    @cached_property
    def _by_class(self) -> np.ndarray:
        """The rows, class after class. Shuffled, so that a class's turn spreads over the blocks."""
        order = permutation(derive(self._seed, "balance"), self.size)
        return order[np.argsort(self._classes[order], kind="stable")]


def stocks_of(view: View, first_id: int = 0, seed: int = 0) -> Sequence[Part | Balance]:
    """What the epochs take a view's rows from. Row ids count from `first_id`."""
    generations = enumerate(view.first_ids[:-1])
    parts = [Part(view.reader, g, first_id + first, view.positions(g)) for g, first in generations]
    parts = [part for part in parts if part.size]
    return parts if view.classes is None or not parts else [Balance(parts, view.classes, seed)]
