"""The refresh as one Prefect flow run."""

from functools import partial
from pathlib import Path

from prefect import flow, get_client, get_run_logger
from prefect.settings import get_current_settings

from shardmill.flows.connection import current_flow_run_id, server_answers, witnessed
from shardmill.flows.stage import task_runner
from shardmill.project import Project
from shardmill.publishing import refresh as steps
from shardmill.tasks.artifacts import publish_artifacts
from shardmill.tasks.perform import perform


@flow(name="refresh", persist_result=False)
def refresh(
    project: str,
    compact: bool = False,
    force: bool = False,
    accept: bool = False,
    push_tag: bool = False,
    wait: bool = False,
) -> str:
    """Look at the sources again, build, push, commit and tag. Returns the revision's tag.

    Args:
        project: The project's folder.
        compact: Reshuffle all generations into one.
        force: Download every remote file afresh.
        accept: Publish even if a gate objects.
        push_tag: Push the tag to the Git remote.
        wait: Wait for a refresh that is running, in place of failing.
    """
    request = steps.Request(compact, force, accept, push_tag, wait)
    return witnessed(partial(_refresh, Project.find(Path(project)), request)).tag


def _refresh(project: Project, request: steps.Request) -> steps.Outcome:
    environment = get_current_settings().to_environment_variables(exclude_unset=True)
    # The settings do not name the temporary server that Prefect starts for a flow called in Python.
    environment["PREFECT_API_URL"] = str(get_client(sync_client=True).api_url).rstrip("/")
    wiring = steps.Wiring(
        perform=perform,
        open_runner=partial(task_runner, project),
        flow_run_id=str(current_flow_run_id()),
        stage_environment=environment,
        show_build=lambda *tags: server_answers() and publish_artifacts(project, *tags),
    )
    outcome = steps.refresh(project, request, wiring)
    get_run_logger().info("%s", outcome.describe())
    return outcome
