"""Checksum: hash every downloaded file against its pin, and against any digest in params.yaml."""

from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.tasks.step import step


@step
def checksum(run: Refresh, downloads: Recorded) -> Recorded:
    return run.reproduce("checksum", downloads, force=run.request.force)
