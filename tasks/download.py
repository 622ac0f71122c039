"""Download: look at the sources again, fetch what is new, and pin it in sources.lock."""

import logging

from shardmill.pipeline.reproduce import is_frozen
from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.shards.reuse import with_true_cost
from shardmill.sources.pins.changes import Changes, look_again
from shardmill.tasks.step import step

log = logging.getLogger(__name__)


@step
def download(run: Refresh) -> Recorded:
    project, request, changes = run.project, run.request, Changes()
    if not is_frozen("download", project):
        changes = look_again(
            project,
            run.params,
            compact=request.compact,
            force=request.force,
            accept=request.accept,
            runner=run.runner,
        )
    if moved := changes.moved:
        changes = with_true_cost(project, run.params, changes)
        log.info("%s", changes.describe())
    # Asked whether sources that have moved have changed, DVC would hash them to find out.
    return run.reproduce("download", Recorded(changes, {}, {}), request.force or moved)
