"""Clearing the temporary files and the Git locks of a writer that did not finish."""

from shardmill.base.disk import sweep
from shardmill.project import RAW, WORKING_STORE, Project
from shardmill.publishing.git_writes import free_own_locks

CHECKPOINT = f"{WORKING_STORE}/checkpoint"


def clear_leftovers(project: Project) -> None:
    sweep(project / WORKING_STORE, deep=True)
    for folder in (project.root, project / RAW, project / "data", project / ".dvc"):
        sweep(folder)
    free_own_locks(project)
