"""Arithmetic on runs of consecutive positions."""

import heapq
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np


def bounds_of(sizes: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where runs of these sizes start when laid end to end, then where the last one stops."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    bounds[1:] = sizes
    return np.cumsum(bounds, out=bounds)


def expand(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Every position of every run."""
    bounds = bounds_of(sizes)
    positions = np.repeat(starts - bounds[:-1], sizes)
    positions += np.arange(bounds[-1])
    return positions


def grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, ascending, with the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    changes = np.flatnonzero(np.diff(keys[order])) + 1
    for positions in np.split(order, changes) if len(keys) else ():
        yield int(keys[positions[0]]), positions


def divide(sizes: np.ndarray, count: int) -> np.ndarray:
    """Cut runs, largest first, until there are `count` of them or each has one position."""
    extra = min(count, int(sizes.sum())) - len(sizes)
    if extra <= 0:
        return sizes
    whole = sizes.tolist()
    parts = [1] * len(whole)
    largest = [(-size, run) for run, size in enumerate(whole)]
    heapq.heapify(largest)
    for _ in range(extra):
        run = largest[0][1]
        parts[run] += 1
        heapq.heapreplace(largest, (-whole[run] // parts[run], run))
    each, spare = np.divmod(sizes, parts)
    nth = expand(np.zeros(len(parts), np.int64), np.array(parts))
    return np.repeat(each, parts) + (nth < np.repeat(spare, parts))


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole shares of `total` in proportion to `weights`, each within one of its exact share."""
    exact = [Fraction(weight) for weight in weights]
    whole = sum(exact) or 1
    bounds = [0, *(round(total * upto / whole) for upto in accumulate(exact))]
    return [stop - start for start, stop in pairwise(bounds)]
