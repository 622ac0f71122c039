"""Gates: compare the new catalog with the last revision, and stop a build that looks wrong.

Readers trust the index's entry in dvc.lock, so this comes before the index.
"""

import logging

from shardmill.publishing import gates
from shardmill.publishing.refresh import Recorded, Refresh
from shardmill.tasks.step import step

log = logging.getLogger(__name__)


@step
def check_gates(run: Refresh, catalog: Recorded) -> list[str]:
    """Returns the objections that `accept` overrode."""
    if stale := catalog.changes.accepted:
        log.warning("%s", gates.describe_accepted(stale))
    return stale + gates.check_gates(
        run.project, run.params.gates, run.previous, run.request.accept
    )
