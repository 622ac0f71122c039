"""Whole commands, start-up included: dvc repro, shardmill refresh and the downloaders."""

import hashlib
import os
import shutil
import subprocess
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Job

import yaml

from benchmarks import tally
from benchmarks.clocks import measured
from benchmarks.contenders.shuffling import unshuffled
from shardmill.params.sections import Params
from shardmill.pipeline.steps import run_stage
from shardmill.project import DOWNLOADS, SHARDS, STAGES, Project

# Stands before the real command on PATH, to part a stage's own time from DVC's.
_STOPWATCH = """#!/bin/sh
started=$(date +%s.%N)
"{real}" "$@" || exit
echo "$2 $started $(date +%s.%N)" >> "{log}"
"""


def repro(job: Job) -> dict:
    """`dvc repro` in a new project, and again with nothing changed."""
    project, log = new_project(Path(job.scratch) / "project", job), Path(job.scratch) / "times"
    (stopwatch := Path(job.scratch) / "bin" / "shardmill").parent.mkdir()
    stopwatch.write_text(_STOPWATCH.format(real=shutil.which("shardmill"), log=log))
    stopwatch.chmod(0o755)
    os.environ["PATH"] = f"{stopwatch.parent}{os.pathsep}{os.environ['PATH']}"
    figures = {"seconds": timed(project, "dvc", "repro")}
    for stage, started, ended in map(str.split, log.read_text().splitlines()):
        figures[stage] = float(ended) - float(started)
    figures["dvc"] = figures["seconds"] - sum(figures[stage] for stage in STAGES)
    figures["again"] = timed(project, "dvc", "repro")
    return {**figures, "rows": tally.of_folder(project / SHARDS) if job.check else None}


def floor_and_md5(job: Job) -> dict:
    """The unshuffled rewrite, then one MD5 pass over its input and output."""
    figures = unshuffled(job)
    with measured() as hashing:
        for path in [*tally.data_files(job.raw), *tally.data_files(job.scratch)]:
            _digest(path, "md5")
    rewrite, md5 = figures["seconds"], hashing["seconds"]
    return {**figures, "seconds": rewrite + md5, "rewrite": rewrite, "md5": md5}


def push(job: Job) -> dict:
    """Build and push to S3, leaving in `job.clone` a Git clone that has no data."""
    os.environ["AWS_ENDPOINT_URL"] = job.endpoint
    project = new_project(Path(job.scratch) / "project", job)
    timed(project, "dvc", "remote", "add", "--default", "s3", job.url)
    timed(project, "dvc", "repro")
    timed(project, "dvc", "push")
    timed(project, "git", "add", "--all")
    timed(project, "git", "commit", "--message", "Build")
    timed(project, "git", "clone", ".", job.clone)
    return {"shard_bytes": sum(p.stat().st_size for p in tally.data_files(project / SHARDS))}


def shardmill_download(job: Job) -> dict:
    folder = Path(job.scratch)
    (folder / "raw").mkdir()
    (folder / "params.yaml").write_text(yaml.safe_dump(job.params))
    seconds = timed(folder, "shardmill", "stage", "download")
    return {"seconds": seconds, "rows": _digest(next((folder / DOWNLOADS).rglob("file.bin")))}


def shardmill_download_imported(job: Job) -> dict:
    """The same without Python's start-up, which a larger file would make up for."""
    for module in ("requests", "shardmill.sources.download"):
        import_module(module)
    project = Project(Path(job.scratch))
    (project / "raw").mkdir()
    with measured() as figures:
        run_stage("download", project, Params(**job.params))
    return {**figures, "rows": _digest(next((project / DOWNLOADS).rglob("file.bin")))}


def aria2c(job: Job) -> dict:
    if not shutil.which("aria2c"):
        raise SystemExit("it needs aria2c on PATH")
    folder = Path(job.scratch)
    # Unless allowed pieces under 20 MiB, it would open only six connections for this file.
    settings = [
        f"-x{job.connections}",
        f"-s{job.connections}",
        "-k1M",
        "--file-allocation=none",
        "--quiet",
    ]
    seconds = timed(folder, "aria2c", *settings, f"--checksum=sha-256={job.sha256}", job.url)
    return {"seconds": seconds, "rows": _digest(folder / "file.bin")}


def new_project(project: Path, job: Job) -> Path:
    project.mkdir()
    timed(project, "git", "init")
    sources = [entry["url"] for entries in job.params["sources"].values() for entry in entries]
    timed(project, "shardmill", "init", ".", *(f"--source={source}" for source in sources))
    (project / "params.yaml").write_text(yaml.safe_dump(job.params))
    return project


def timed(folder: Path, *command: str) -> float:
    started = time.perf_counter()
    if subprocess.run(command, cwd=folder).returncode:
        raise SystemExit(f"`{' '.join(command)}` failed")
    return time.perf_counter() - started


def _digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
