"""Download: ask the sources what they hold now, fetch what is new, and pin it in sources.lock."""

import logging

from shardmill.pipeline.reproduce import Reproduced, is_frozen
from shardmill.publishing.refresh import Refresh
from shardmill.sources.download import Downloaded
from shardmill.sources.fetch import update_sources
from shardmill.sources.pins.changes import Changes, changes_of
from shardmill.tasks.step import step

log = logging.getLogger(__name__)


class Sources:
    """The download stage, and what the update before it found. Like Reproduced, no dataclass."""

    def __init__(
        self, stage: Reproduced[Downloaded], changes: Changes, accepted: list[str]
    ) -> None:
        self.stage = stage
        self.changes = changes
        self.accepted = accepted  # the stale-sources gate's objection, if it was overridden


@step
def download(run: Refresh) -> Sources:
    project, params, request = run.project, run.params, run.request
    if is_frozen("download", project):
        return Sources(run.reproduce("download", None), Changes(), [])
    pinning = update_sources(project, params, request.update, run.runner)
    changes = changes_of(pinning)
    if changes.moved:
        log.info("%s", "\n".join(changes.lines()))
    # Asked whether sources that have moved have changed, DVC would hash them to find out.
    stage = run.reproduce("download", pinning, force=request.force or changes.moved)
    return Sources(stage, changes, pinning.plan.accepted_objections)
