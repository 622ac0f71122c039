"""Index: measure the rows' lengths, choose the buckets, and write the manifest and the metrics."""

from shardmill.index.summary import Indexed
from shardmill.pipeline.reproduce import Reproduced
from shardmill.publishing.refresh import Refresh
from shardmill.shards.summary import Reshuffled
from shardmill.tasks.step import step


@step
def index(run: Refresh, shards: Reproduced[Reshuffled]) -> Reproduced[Indexed]:
    return run.reproduce("index", shards.result)
