"""Reshuffle: read the generations that changed, and write their rows as shuffled shards."""

from shardmill.pipeline.reproduce import Reproduced
from shardmill.publishing.refresh import Refresh
from shardmill.shards.summary import Reshuffled
from shardmill.sources.checksum import Checksummed
from shardmill.tasks.step import step


@step
def reshuffle(run: Refresh, verified: Reproduced[Checksummed]) -> Reproduced[Reshuffled]:
    return run.reproduce("reshuffle", verified.result)
