"""Plans over made-up lengths, with no shards behind them."""

import numpy as np

from shardmill.compute.buckets import make_buckets
from shardmill.loading.planning.ranges import bounds_of
from shardmill.loading.planning.rank_steps import EpochSteps, Position
from shardmill.loading.planning.slices import Component


def token_lengths(rows, seed=0):
    """Lengths like those of real documents."""
    lengths = np.random.default_rng(seed).lognormal(5.2, 0.85, rows)
    return np.clip(lengths, 4, 2048).astype(np.int64)


def component_of(lengths, block_rows, buckets=64, **taken):
    """A generation whose rows take 4 bytes a token and 16 more."""
    lengths = np.asarray(lengths, np.int64)
    bounds = np.append(np.arange(0, len(lengths), block_rows), len(lengths))
    rows, sizes = np.diff(bounds), np.diff(bounds_of(4 * lengths + 16)[bounds])
    return Component(
        rows, sizes, make_buckets([lengths], rows, buckets), lengths.__getitem__, **taken
    )


def rank_batches(plan, rank=0, world_size=1, start=Position()):  # noqa: B008
    """Each step's rows, numbered through the components in order. A piece is (row, start, stop)."""
    firsts = bounds_of([component.bounds[-1] for component in plan.components])
    ids = [lambda rows, first=first: rows + first for first in firsts]
    opened, batches = {}, []
    for coming in EpochSteps(plan, start, world_size).of_rank(rank):
        if not len(coming.batches):
            batches.append([])
        for window, number, begin, end in zip(
            *plan.locate(coming.batches), coming.starts, coming.stops, strict=True
        ):
            if window not in opened:
                partition = plan.partition(int(window))
                opened[window] = partition, plan.slices(window).measure(ids)[partition.order]
            partition, rows = opened[window]
            first = partition.starts[number]
            begin, end = partition.places(
                np.array([first + begin, min(first + end, partition.stops[number])])
            )
            found = rows[begin:end].tolist()
            if partition.trims is not None:
                found = list(zip(found, *partition.trims[begin:end].T.tolist(), strict=True))
            batches.append(found)
    return batches


def all_steps(plan, world_size, start=Position()):  # noqa: B008
    """For each step, each rank's rows."""
    ranks = [rank_batches(plan, rank, world_size, start) for rank in range(world_size)]
    return [list(step) for step in zip(*ranks, strict=True)]


def flat(steps):
    return [row for step in steps for batch in step for row in batch]
