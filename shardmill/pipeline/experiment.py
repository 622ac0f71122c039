"""`dvc exp run --temp` runs the stages in a copy of the project that holds what Git tracks."""

import os
from pathlib import Path

from shardmill.params.sections import Params
from shardmill.project import Project, dvc_root


def borrow_untracked_files(project: Project, params: Params, stage: str) -> None:
    """If `project` is such a copy, link in the files of raw/, which Git need not track."""
    here, original = dvc_root(project), os.environ.get("DVC_ROOT")
    if not (here and original and here.is_relative_to(Path(original, ".dvc", "tmp"))):
        return
    from shardmill.pipeline.graph import watched_paths

    workspace = Project(original / project.root.relative_to(here))
    for name in watched_paths(workspace, params, stage):
        if os.path.isabs(name) or name.startswith(".."):
            continue
        for folder, _, files in os.walk(workspace / name, followlinks=True):
            for path in (Path(folder, file) for file in files):
                if not (link := project.root / path.relative_to(workspace.root)).exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
