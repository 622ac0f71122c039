"""Arithmetic on ranges of consecutive positions, held as arrays of starts and sizes."""

import heapq
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np


def bounds_of(sizes: np.ndarray | Sequence[int]) -> np.ndarray:
    """Returns where ranges of these sizes start when laid end to end, and where the last stops."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    bounds[1:] = sizes
    return np.cumsum(bounds, out=bounds)


def expand(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns every position of every range."""
    bounds = bounds_of(sizes)
    positions = np.repeat(starts - bounds[:-1], sizes)
    positions += np.arange(bounds[-1])
    return positions


def grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each distinct key, ascending, with the positions that hold it."""
    if not len(keys):
        return
    order = np.argsort(keys, kind="stable")
    changes = np.flatnonzero(np.diff(keys[order])) + 1
    for positions in np.split(order, changes):
        yield int(keys[positions[0]]), positions


def divide(sizes: np.ndarray, count: int) -> np.ndarray:
    """Divides ranges, largest first, until there are `count` of them or each has one position."""
    extra = min(count, int(sizes.sum())) - len(sizes)
    if extra <= 0:
        return sizes
    whole = sizes.tolist()
    counts = [1] * len(whole)
    largest = [(-size, position) for position, size in enumerate(whole)]
    heapq.heapify(largest)
    for _ in range(extra):
        position = largest[0][1]
        counts[position] += 1
        heapq.heapreplace(largest, (-whole[position] // counts[position], position))
    each, spare = np.divmod(sizes, counts)
    nth = expand(np.zeros(len(counts), np.int64), np.array(counts))
    return np.repeat(each, counts) + (nth < np.repeat(spare, counts))


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Splits `total` into whole shares in proportion to `weights`, each within one of exact."""
    exact = [Fraction(weight) for weight in weights]
    whole = sum(exact) or 1
    bounds = [0, *(round(total * upto / whole) for upto in accumulate(exact))]
    return [stop - start for start, stop in pairwise(bounds)]
