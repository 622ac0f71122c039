"""Download: look at the sources again, fetch what is new, and pin it in sources.lock."""

import logging
from functools import partial

from shardmill.pipeline.reproduce import is_frozen
from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.shards.reuse import with_true_cost
from shardmill.sources import download as sources
from shardmill.sources.fetch import update_sources
from shardmill.sources.pins.changes import Changes, changes_of
from shardmill.tasks.step import step

log = logging.getLogger(__name__)


@step
def download(run: Refresh) -> Recorded:
    project, request, changes, pinning = run.project, run.request, Changes(), None
    if not is_frozen("download", project):
        pinning = update_sources(project, run.params, request.update, run.runner)
        changes = changes_of(pinning)
    if moved := changes.moved:
        changes = with_true_cost(project, run.params, changes)
        log.info("%s", changes.describe())
    # Asked whether sources that have moved have changed, DVC would hash them to find out.
    return run.reproduce(
        "download",
        Recorded(changes, {}, {}),
        request.force or moved,
        partial(sources.download, pinning=pinning),
    )
