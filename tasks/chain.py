"""The steps of a refresh, in order."""

from contextlib import ExitStack

from shardmill.project import Project
from shardmill.publishing.refresh import Outcome, Request, refreshing
from shardmill.tasks.checksum import checksum
from shardmill.tasks.download import download
from shardmill.tasks.gates import check_gates
from shardmill.tasks.index import index
from shardmill.tasks.publish import publish
from shardmill.tasks.reshuffle import reshuffle
from shardmill.tasks.step import is_in_flow_run, task_runner


def chain(project: Project, request: Request) -> Outcome:
    """Refresh the project. Outside a flow run, as in `build`, the steps are plain calls."""
    with refreshing(project, request, task_runner) as run, ExitStack() as stack:
        if is_in_flow_run():
            from shardmill.tasks.abandoned import closing_a_killed_run

            stack.enter_context(closing_a_killed_run(project))
        sources = download(run)
        verified = checksum(run, sources)
        shards = reshuffle(run, verified)
        accepted = check_gates(run, sources, shards)
        indexed = index(run, shards)
        return publish(run, sources, indexed, accepted)
