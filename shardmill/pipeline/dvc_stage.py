"""A stage as DVC runs it."""

import os
from pathlib import Path

from shardmill.params.sections import Params
from shardmill.pipeline.steps import run_stage
from shardmill.project import Project, dvc_root
from shardmill.running.runner import Runner


def build_stage(name: str, project: Project, params: Params, runner: Runner | None = None) -> str:
    if workspace := _workspace_of_experiment(project):
        _borrow_files(project, workspace, params, name)
    summary = run_stage(name, project, params, runner)
    if name == "index":
        from shardmill.report.metrics import write_metrics

        write_metrics(project)
    return summary


def _workspace_of_experiment(project: Project) -> Project | None:
    """The user's own folder, if `project` is the copy that `dvc exp run --temp` made of it."""
    here, original = dvc_root(project), os.environ.get("DVC_ROOT")
    if here and original and here.is_relative_to(Path(original, ".dvc", "tmp")):
        return Project(original / project.root.relative_to(here))
    return None


def _borrow_files(project: Project, workspace: Project, params: Params, stage: str) -> None:
    """The copy holds only what Git tracks, which the files in raw/ need not be."""
    from shardmill.pipeline.graph import watched_paths

    for name in watched_paths(workspace, params, stage):
        if os.path.isabs(name) or name.startswith(".."):
            continue
        for folder, _, files in os.walk(workspace / name, followlinks=True):
            for path in (Path(folder, file) for file in files):
                if not (link := project.root / path.relative_to(workspace.root)).exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)
