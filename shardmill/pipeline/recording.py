"""Holding a stage against dvc.lock, and recording in it what the stage's step has made."""

from collections.abc import Callable
from typing import TypeVar

from shardmill.content.store import store_of
from shardmill.pipeline.dvc_repo.stages import DvcStage
from shardmill.pipeline.outs import hashed_files, recorded_outs, store_out
from shardmill.pipeline.remote_only import absent_paths, lacks_on_remote
from shardmill.project import Project

T = TypeVar("T")


def has_changed(stage: DvcStage, project: Project) -> bool:
    """What `dvc status` would say of the stage, in a copy that had pulled everything."""
    outs = recorded_outs(project)
    if any(outs[dep].address != address for dep, address in stage.deps.items() if dep in outs):
        return True
    return stage.has_changed(absent_paths(stage, project)) or lacks_on_remote(stage, project)


def run_and_record(stage: DvcStage, project: Project, step: Callable[[], T]) -> T:
    """Run the stage's step, store its outs, and write them in dvc.lock as `dvc repro` would."""
    with stage.running():
        stage.prepare_cache()
        result = step()
        with stage.locked() as is_disturbed:
            if is_disturbed:  # finished work is kept, so this only puts the outs in place again
                step()
            hashed, stored = hashed_files(stage.name, project), recorded_outs(project)
            stored |= {out: store_out(project, out) for out in stage.cached_outs}
            stage.record(stored, hashed)
            if store_of(project).cache:
                stage.relink()
    return result


def record_frozen(stage: DvcStage, project: Project) -> None:
    """Have DVC record a frozen stage's outs as they are in its cache and data/, or miss them."""
    if store_of(project).cache and stage.has_changed():
        stage.run_command()
