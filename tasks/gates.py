"""Gates: compare the new catalog with the last revision, and stop a build that looks wrong.

Readers trust the index's entry in dvc.lock, so this comes before the index.
"""

import logging

from shardmill.pipeline.reproduce import Reproduced
from shardmill.pipeline.steps import catalog_of
from shardmill.publishing import gates
from shardmill.publishing.refresh import Refresh
from shardmill.shards.summary import Reshuffled
from shardmill.tasks.download import Sources
from shardmill.tasks.step import step

log = logging.getLogger(__name__)


@step
def check_gates(run: Refresh, sources: Sources, shards: Reproduced[Reshuffled]) -> list[str]:
    """Stop if a gate objects. Returns the objections that `accept` overrode."""
    project, stale = run.project, sources.accepted
    if stale:
        log.warning("%s", gates.describe_accepted(stale))
    if gates.has_same_shards(project, run.previous):
        return stale
    catalog = catalog_of(project, shards.result)
    return stale + gates.check_gates(
        project, catalog, run.params.gates, run.previous, run.request.accept
    )
