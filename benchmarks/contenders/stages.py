"""shardmill's stages, in this process. A job has `project`, a folder with params.yaml."""

import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Job

from benchmarks.clocks import measured
from benchmarks.contenders.shuffling import checked
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import BUILT, COLUMNS_LOCK, SHARDS, WORK, Project


def run_stages(job: Job) -> dict:
    project = Project(Path(job.project))
    for stage in job.stages:
        run_stage(stage, project, load_params(project))
    return {}


def reshuffle(job: Job) -> dict:
    """The reshuffle stage from nothing, after `job.stages`, which the clock includes."""
    for module in ("sources.download", "sources.checksum", "shards.reshuffle"):
        import_module(f"shardmill.{module}")
    project = Project(Path(job.project))
    if job.stages:
        project = Project(Path(job.scratch))
        shutil.copy(Path(job.project) / "params.yaml", project.root)
    _forget_shards(project)
    params = load_params(project)
    with measured() as figures:
        for stage in [*job.stages, "reshuffle"]:
            run_stage(stage, project, params)
    figures = checked(job, figures, project / SHARDS)
    _forget_shards(project)
    return figures


def _forget_shards(project: Project) -> None:
    for folder in (BUILT, WORK, SHARDS):
        if (project / folder).exists():
            shutil.rmtree(project / folder)
    (project / COLUMNS_LOCK).unlink(missing_ok=True)
