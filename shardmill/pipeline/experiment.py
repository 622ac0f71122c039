"""`dvc exp run --temp` runs the stages in a copy of the project that holds what Git tracks."""

import os
from pathlib import Path

from shardmill.params.sections import Params
from shardmill.project import Project, workspace_of_experiment


def borrow_untracked_files(project: Project, params: Params, stage: str) -> None:
    """If `project` is such a copy, link in the files of raw/, which Git need not track."""
    if not (workspace := workspace_of_experiment(project)):
        return
    from shardmill.pipeline.graph import watched_paths

    for name in watched_paths(workspace, params, stage):
        if os.path.isabs(name) or name.startswith(".."):
            continue
        for folder, _, files in os.walk(workspace / name, followlinks=True):
            for path in (Path(folder, file) for file in files):
                if not (link := project.root / path.relative_to(workspace.root)).exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
