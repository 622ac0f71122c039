"""The refresh: one Prefect flow run, with a task for each step."""

from pathlib import Path

from shardmill.flows.connection import connecting_flow
from shardmill.flows.recording import run_refresh_body
from shardmill.project import Project
from shardmill.publishing.refresh import Request
from shardmill.tasks.chain import chain


@connecting_flow
def refresh(
    project: str,
    compact: bool = False,
    force: bool = False,
    accept: bool = False,
    push_tag: bool = False,
    wait: bool = False,
    remote_only: bool = False,
) -> str:
    """Look at the sources again, build, push, commit and tag. Returns the revision's tag.

    Args:
        project: The project's folder.
        compact: Reshuffle all generations into one.
        force: Download every remote file afresh.
        accept: Publish even if a gate objects.
        push_tag: Push the tag to the Git remote.
        wait: Wait for a refresh that is running, in place of failing.
        remote_only: Keep the data on the DVC remote, and no copy of it here.
    """
    request = Request(compact, force, accept, push_tag, wait, remote_only)
    return run_refresh_body(lambda: chain(Project.find(Path(project)), request)).tag
