"""Clearing the temporary files and the Git locks of a writer that did not finish."""

from shardmill.base.disk import sweep
from shardmill.formats.claim import CLAIMS_FOLDER
from shardmill.project import RAW, WORKING_STORE, Project, dvc_root
from shardmill.publishing.git_locks import free_own_locks

CHECKPOINT = f"{WORKING_STORE}/checkpoint"


def clear_leftovers(project: Project) -> None:
    sweep(project / WORKING_STORE, deep=True)
    for folder in (project.root, project / RAW, project / "data", project / ".dvc"):
        sweep(folder)
    sweep((dvc_root(project) or project.root) / ".dvc/cache" / CLAIMS_FOLDER, deep=True)
    free_own_locks(project)
