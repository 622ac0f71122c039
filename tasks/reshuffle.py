"""Reshuffle: read the generations that changed, and write their rows as shuffled shards."""

from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.tasks.step import step


@step
def reshuffle(run: Refresh, verified: Recorded) -> Recorded:
    return run.reproduce("reshuffle", verified)
