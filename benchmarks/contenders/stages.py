"""shardmill's stages, in this process. A job has `project`, a folder with params.yaml."""

import resource
import shutil
from collections import Counter
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Job

from benchmarks.clocks import measured
from benchmarks.contenders.shuffling import checked
from shardmill.formats.dvc_files import md5_of_file
from shardmill.jobs.runner import ThreadRunner
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import local_runner, run_stage
from shardmill.project import BUILT, CATALOG, COLUMNS_LOCK, SHARDS, WORK, Project


def run_stages(job: Job) -> dict:
    project = Project(Path(job.project))
    for stage in job.stages:
        run_stage(stage, project, load_params(project))
    return {}


def reshuffle(job: Job) -> dict:
    """The reshuffle stage from nothing, after `job.stages`, which the clock includes."""
    if job.open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (job.open_files, job.open_files))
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


def reshuffle_by_phase(job: Job) -> dict:
    """The reshuffle on `job.workers`, with the seconds that it spends reading the sources."""
    import_module("shardmill.shards.reshuffle")
    project, seconds = Project(Path(job.project)), Counter()

    class Timing(ThreadRunner):
        def map(self, verb, *arguments):
            with measured() as phase:
                results = super().map(verb, *arguments)
            seconds[verb] += phase["seconds"]
            return results

    _forget_shards(project)
    params = load_params(project)
    runtime = params.runtime.model_copy(update={"workers": job.workers})
    params = params.model_copy(update={"runtime": runtime})
    with measured() as figures:
        run_stage("reshuffle", project, params, Timing(local_runner(project).exchange))
    figures |= {"reading": seconds["scatter"], "catalog": md5_of_file(project / CATALOG)}
    figures = checked(job, figures, project / SHARDS)
    _forget_shards(project)
    return figures


def _forget_shards(project: Project) -> None:
    for folder in (BUILT, WORK, SHARDS):
        if (project / folder).exists():
            shutil.rmtree(project / folder)
    (project / COLUMNS_LOCK).unlink(missing_ok=True)
