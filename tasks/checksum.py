"""Checksum: hold every downloaded file against its pin, and against any digest in params.yaml."""

from shardmill.pipeline.reproduce import Reproduced
from shardmill.publishing.refresh import Refresh
from shardmill.sources.checksum import Checksummed
from shardmill.sources.keeping.checked import forget_last_pass
from shardmill.tasks.download import Sources
from shardmill.tasks.step import step


@step
def checksum(run: Refresh, sources: Sources) -> Reproduced[Checksummed]:
    if run.request.force:
        forget_last_pass(run.project)
    return run.reproduce("checksum", sources.stage.result, force=run.request.force)
