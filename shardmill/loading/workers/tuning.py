"""Measuring how many workers a transform is worth."""

import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median

import numpy as np

from shardmill.loading.workers.pool import Pool
from shardmill.loading.workers.transforms import Item, Work

_SAMPLE_BATCHES = 32
_SAMPLE_BYTES = 64_000_000
_TRIAL_SECONDS = 0.25
_REPEATS = 3
# Speeds closer than the repeats' own spread count as equal, within these bounds.
_LEAST_NOISE, _MOST_NOISE = 0.03, 0.08


@dataclass(frozen=True)
class TuningSample:
    """A run's first items, and the time that the training process takes to gather one."""

    items: list[Item]
    gather_seconds: float

    @classmethod
    def take(cls, items: Iterator[Item]) -> "TuningSample":
        taken, seconds, size = [], [], 0
        start = time.perf_counter()
        for item in islice(items, _SAMPLE_BATCHES):
            seconds.append(time.perf_counter() - start)
            taken.append(item)
            size += sum(map(_size_of, item.batch.values()))
            if size > _SAMPLE_BYTES:
                break
            start = time.perf_counter()
        # The first also pays for planning and for reading a window.
        return cls(taken, median(seconds[1:] or [0]))

    def replay(self) -> Iterator[Item]:
        """Copies without end, each as slow to come as a real item. Transforms may change them."""
        for item in cycle(self.items):
            ready = time.perf_counter() + self.gather_seconds
            batch = {key: _copy(values) for key, values in item.batch.items()}
            while time.perf_counter() < ready:  # gathering occupies a core, so sleep would not do
                pass
            yield item._replace(batch=batch)


@dataclass(frozen=True)
class Speed:
    """The measured speed of one number of workers."""

    workers: int
    repeats: tuple[float, ...]  # batches a second

    @property
    def steady(self) -> float:
        return median(self.repeats)

    @property
    def spread(self) -> float:
        return (max(self.repeats) - min(self.repeats)) / 2 / self.steady


def counts_to_try(cores: int) -> list[int]:
    """Every count up to 4, then steps of at most a half, ending at `cores`."""
    ladder = {base << shift for base in (2, 3) for shift in range(cores.bit_length())}
    return sorted({0, 1, cores} | {count for count in ladder if count < cores})


def measure_speeds(work: Work, sample: TuningSample, pool: Pool, cores: int) -> list[Speed]:
    """Steady speeds, with start-up left out. `pool` has `cores` workers."""
    # Workers go first: a transform that crashes must not take the training process with it.
    for _ in pool.run(_trial_items(sample, cores)):
        pass
    for _ in work.run_here(islice(sample.replay(), 1)):
        pass
    counts = counts_to_try(cores)
    # Going round the counts spreads a noisy moment over all of them.
    rounds = [[_trial(work, sample, pool, count) for count in counts] for _ in range(_REPEATS)]
    return [Speed(count, tuple(repeats)) for count, *repeats in zip(counts, *rounds, strict=True)]


def choose(speeds: list[Speed]) -> int:
    """The smallest count within noise of the best."""
    best = max(speeds, key=lambda speed: speed.steady)
    noise = min(max(best.spread, _LEAST_NOISE), _MOST_NOISE)
    return min(speed.workers for speed in speeds if speed.steady >= best.steady * (1 - noise))


def _trial(work: Work, sample: TuningSample, pool: Pool, count: int) -> float:
    items = _trial_items(sample, max(1, count))
    start = time.perf_counter()
    batches = sum(1 for _ in (pool.run(items, count) if count else work.run_here(items)))
    return batches / (time.perf_counter() - start)


def _trial_items(sample: TuningSample, workers: int) -> Iterator[Item]:
    """Whole rounds of the workers, so that a slow transform leaves none idle at the end."""
    items, deadline = sample.replay(), time.perf_counter() + _TRIAL_SECONDS
    yield from islice(items, workers)
    while time.perf_counter() < deadline:
        yield from islice(items, workers)


def _size_of(values: np.ndarray | list[object]) -> int:
    if isinstance(values, np.ndarray):
        return values.nbytes
    return sum(len(value) for value in values if isinstance(value, bytes | str))


def _copy(values: np.ndarray | list[object]) -> np.ndarray | list[object]:
    if isinstance(values, list) and any(isinstance(value, dict | list) for value in values):
        return deepcopy(values)
    return values.copy()
