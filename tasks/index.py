"""Index: measure the rows' lengths, choose the buckets, and write the manifest and the metrics."""

from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.tasks.step import step


@step
def index(run: Refresh, catalog: Recorded) -> Recorded:
    return run.reproduce("index", catalog)
