"""One refresh at a time."""

from contextlib import AbstractContextManager

from shardmill.pipeline.turns import only_one
from shardmill.project import WORKING_STORE, Project


def exclusive(project: Project, *, wait: bool = False) -> AbstractContextManager[None]:
    """Keep refreshes out for the length of the block."""
    return only_one("refresh", project, wait=wait)


def require_no_refresh(project: Project) -> None:
    """Stop if a refresh is running, without keeping a later one out."""
    if (project / WORKING_STORE).is_dir():
        with exclusive(project):
            pass
