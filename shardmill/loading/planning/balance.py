"""Giving each class of a balanced view an equal share of an epoch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from shardmill.loading.planning.hashing import derive, permutation
from shardmill.loading.planning.ranges import bounds_of
from shardmill.loading.planning.subsets import Draw, Subset
from shardmill.revisions.views import View


class Balance:
    """A population that gives its classes in rotation, and each class's rows in rotation.

    It is thus an endless series of rows.

    An epoch is a stretch of the series, put back in stored order. It is thus planned like any view,
    and the rows of all the classes come from one read of their block.
    """

    def __init__(
        self,
        subsets: Sequence[Subset],
        classes: np.ndarray,
        seed: int,
        times: np.ndarray | None = None,
    ) -> None:
        self.subsets, self._classes, self._seed, self._times = subsets, classes, seed, times
        counts = np.bincount(classes)
        self.class_rows = counts[counts > 0]
        self.size = len(classes)

    def least_given_first(self, times: np.ndarray, epoch: int) -> "Balance":
        """Returns a series in which each class starts with the rows that have the least `times`."""
        return Balance(self.subsets, self._classes, derive(self._seed, epoch), times)

    def draws(self, first: int, rows: int) -> list[Draw]:
        """Draws `rows` rows of the series, from row `first` on."""
        rounds, begun = divmod(first, len(self.class_rows))
        nth, classes = np.divmod(np.arange(begun, begun + rows), len(self.class_rows))
        nth += np.array([rounds % size for size in self.class_rows.tolist()])[classes]
        nth %= self.class_rows[classes]
        taken = np.sort(self._by_class[bounds_of(self.class_rows)[classes] + nth])
        firsts = bounds_of([subset.size for subset in self.subsets]).tolist()
        by_subset = np.split(taken, np.searchsorted(taken, firsts[1:-1]))
        return [
            Draw(replace(subset, chosen=subset.stored(some - start)), 0, len(some))
            for subset, some, start in zip(self.subsets, by_subset, firsts, strict=False)
            if len(some)
        ]

    @cached_property
    def tokens(self) -> int:
        """The tokens in `size` rows of the series, on average."""
        lengths = np.concatenate(
            [subset.measure()(np.arange(subset.size)) for subset in self.subsets]
        )
        totals = np.add.reduceat(lengths[self._by_class], bounds_of(self.class_rows)[:-1])
        return round(self.size * math.fsum(totals / self.class_rows) / len(self.class_rows))

    def rows_after(self, laps: Fraction) -> int:
        return math.floor(laps * self.size)

    @cached_property
    def _by_class(self) -> np.ndarray:
        """The rows, class after class. They are shuffled, so that a draw spreads over blocks."""
        order = permutation(derive(self._seed, "balance"), self.size)
        if self._times is not None:
            order = order[np.argsort(self._times[order], kind="stable")]
        return order[np.argsort(self._classes[order], kind="stable")]


def populations_of(view: View, first_id: int = 0, seed: int = 0) -> Sequence[Subset | Balance]:
    """Returns what the epochs draw a view's rows from. Row ids count from `first_id`."""
    generations = enumerate(view.first_ids[:-1])
    subsets = [
        Subset(view.reader, g, first_id + first, view.positions(g)) for g, first in generations
    ]
    subsets = [subset for subset in subsets if subset.size]
    return (
        subsets if view.classes is None or not subsets else [Balance(subsets, view.classes, seed)]
    )
