"""Whole commands, start-up included: shardmill, DVC and the downloaders."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace as Job

import yaml

from benchmarks.clocks import Stopwatch
from shardmill.project import DOWNLOADS


def shardmill_download(job: Job) -> dict:
    folder = Path(job.scratch)
    (folder / "raw").mkdir()
    (folder / "params.yaml").write_text(yaml.safe_dump(job.params))
    figures = timed(folder, "shardmill", "stage", "download")
    return {**figures, "rows": _digest(next((folder / DOWNLOADS).rglob("file.bin")))}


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
    figures = timed(folder, "aria2c", *settings, f"--checksum=sha-256={job.sha256}", job.url)
    return {**figures, "rows": _digest(folder / "file.bin")}


def new_project(project: Path, job: Job) -> Path:
    project.mkdir()
    timed(project, "git", "init")
    sources = [entry["url"] for entries in job.params["sources"].values() for entry in entries]
    timed(project, "shardmill", "init", ".", *(f"--source={source}" for source in sources))
    (project / "params.yaml").write_text(yaml.safe_dump(job.params))
    return project


def timed(folder: Path, *command: str) -> dict:
    """Run a command, and give its `seconds` and `cpu`."""
    watch = Stopwatch()
    if subprocess.run(command, cwd=folder).returncode:
        raise SystemExit(f"`{' '.join(command)}` failed")
    return watch.times()


def _digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
