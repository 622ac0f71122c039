"""Plans over made-up lengths, with no shards behind them."""

import numpy as np

from shardmill.compute.buckets import make_buckets
from shardmill.loading.planning.pieces import Span
from shardmill.loading.planning.rank_steps import Position, Steps
from shardmill.loading.planning.runs import bounds_of


def token_lengths(rows, seed=0):
    """Lengths like those of real documents."""
    lengths = np.random.default_rng(seed).lognormal(5.2, 0.85, rows)
    return np.clip(lengths, 4, 2048).astype(np.int64)


def span_of(lengths, block_rows, buckets=64, **taken):
    """A generation whose rows take 4 bytes a token and 16 more."""
    lengths = np.asarray(lengths, np.int64)
    bounds = np.append(np.arange(0, len(lengths), block_rows), len(lengths))
    rows, sizes = np.diff(bounds), np.diff(bounds_of(4 * lengths + 16)[bounds])
    return Span(rows, sizes, make_buckets([lengths], rows, buckets), lengths.__getitem__, **taken)


def rank_batches(plan, rank=0, world_size=1, start=Position()):  # noqa: B008
    """Each step's rows, numbered through the spans in order. A piece is (row, start, stop)."""
    firsts = bounds_of([span.bounds[-1] for span in plan.spans])
    ids = [lambda rows, first=first: rows + first for first in firsts]
    opened, batches = {}, []
    for shares in Steps(plan, start, world_size).shares(rank):
        if not len(shares.batches):
            batches.append([])
        for window, number, begin, end in zip(
            *plan.locate(shares.batches), shares.starts, shares.stops, strict=True
        ):
            if window not in opened:
                cut = plan.cut(int(window))
                opened[window] = cut, plan.pieces(window).measure(ids)[cut.order]
            cut, rows = opened[window]
            first = cut.starts[number]
            begin, end = cut.places(np.array([first + begin, min(first + end, cut.stops[number])]))
            found = rows[begin:end].tolist()
            if cut.trims is not None:
                found = list(zip(found, *cut.trims[begin:end].T.tolist(), strict=True))
            batches.append(found)
    return batches


def all_steps(plan, world_size, start=Position()):  # noqa: B008
    """For each step, each rank's rows."""
    ranks = [rank_batches(plan, rank, world_size, start) for rank in range(world_size)]
    return [list(step) for step in zip(*ranks, strict=True)]


def flat(steps):
    return [row for step in steps for batch in step for row in batch]
