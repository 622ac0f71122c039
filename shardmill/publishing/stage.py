"""A stage as DVC runs it: the stage itself, and what DVC cannot see to."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from shardmill.errors import Error
from shardmill.params import Params
from shardmill.project import Project
from shardmill.publishing.layout import dvc_root
from shardmill.running.runner import Runner
from shardmill.scaffold_stages import warn_of_unwatched, watched_paths
from shardmill.stages import run_stage

log = logging.getLogger(__name__)

_ATTEMPTS = 3


def build_stage(name: str, project: Project, params: Params, runner: Runner | None = None) -> str:
    _borrow_from_workspace(project, params, name)
    warn_of_unwatched(project, params, name)
    # DVC hashes deps after the command, so it would take a file edited meanwhile as built.
    for _ in range(_ATTEMPTS):
        before = _stamps(project, params, name)
        summary = run_stage(name, project, params, runner)
        if not (changed := before ^ _stamps(project, params, name)):
            break
        path = min(changed)[0]
        log.warning("%s changed while it was being read.", path)
    else:
        raise Error(f"{path} keeps changing. Let its writer finish, and run again.")
    if name == "index":
        from shardmill.report.metrics import write_metrics

        write_metrics(project)
    return summary


def _stamps(project: Project, params: Params, stage: str) -> set[tuple[str, int, int]]:
    stamps = set()
    for path in _files(project, params, stage):
        try:
            status = os.stat(path)
        except OSError:
            continue
        stamps.add((path, status.st_size, status.st_mtime_ns))
    return stamps


def _files(project: Project, params: Params, stage: str) -> Iterator[str]:
    for name in watched_paths(project, params, stage):
        if (project / name).is_file():
            yield os.fspath(project / name)
        for folder, _, names in os.walk(project / name):
            yield from (os.path.join(folder, name) for name in names)


def _borrow_from_workspace(project: Project, params: Params, stage: str) -> None:
    """`dvc exp run --temp` copies only what Git tracks, so link the user's other files in."""
    here, workspace = dvc_root(project), os.environ.get("DVC_ROOT")
    if not here or not workspace or not here.is_relative_to(Path(workspace, ".dvc", "tmp")):
        return
    original = Project(workspace / project.root.relative_to(here))
    for path in map(Path, _files(original, params, stage)):
        if path.is_relative_to(original.root) and ".." not in path.parts:
            link = project.root / path.relative_to(original.root)
            if not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
