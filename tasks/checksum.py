"""Checksum: hold every downloaded file against its pin, and against any digest in params.yaml."""

from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.sources.keeping.checked import doubt_all
from shardmill.tasks.step import step


@step
def checksum(run: Refresh, downloads: Recorded) -> Recorded:
    if run.request.force:
        doubt_all(run.project)
    return run.reproduce("checksum", downloads, force=run.request.force)
