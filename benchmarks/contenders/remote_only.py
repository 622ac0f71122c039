"""Refreshes that keep no data. A job has `endpoint`, which is S3's, and `prefect`, a server's."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace as Job

import psutil
import yaml

from benchmarks import tally
from benchmarks.clocks import Stopwatch

_IDLE_SECONDS = 2
# In a mount namespace of its own, all that the refresh writes goes to one disk of a given size.
_ON_A_NEW_MACHINE = """
mount -t tmpfs -o size="$1" disk disk
cd disk
export HOME="$PWD" TMPDIR="$PWD" DVC_SITE_CACHE_DIR="$PWD/dvc"
git clone --quiet "$2" project
cd project
shardmill refresh --remote-only --push-tag
git push --quiet
"""


def make_origin(job: Job) -> dict:
    """A Git remote, `job.origin`, with a project that has never been built."""
    _new_project(project := Path(job.scratch, "project"), job.params, job.remote)
    _run(project, "git", "add", "--all")
    _run(project, "git", "commit", "--message", "Start")
    _run(project, "git", "clone", "--bare", ".", job.origin)
    return {}


def in_a_fresh_clone(job: Job) -> dict:
    """One refresh, with empty caches and `job.disk` bytes of disk."""
    os.environ.update(AWS_ENDPOINT_URL=job.endpoint, PREFECT_API_URL=job.prefect)
    (disk := Path(job.scratch, "disk")).mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", _ON_A_NEW_MACHINE, "sh"]
    watch, peak = Stopwatch(), 0
    with subprocess.Popen([*command, str(job.disk), job.origin], cwd=job.scratch) as refresh:
        while refresh.poll() is None:
            with suppress(OSError):
                usage = shutil.disk_usage(f"/proc/{refresh.pid}/root{disk}")
                if usage.total < 1.1 * job.disk:  # not before it is mounted
                    peak = max(peak, usage.used)
            time.sleep(0.01)
    if refresh.returncode:
        raise SystemExit("the refresh failed, or `unshare` could not give it a disk of its own")
    return {**watch.times(), "disk": peak}


def stored_rows(job: Job) -> dict:
    """The tally of the latest revision of `job.origin`, streamed from the remote."""
    from shardmill.revisions.resolve import open_revision

    os.environ["AWS_ENDPOINT_URL"] = job.endpoint
    reader = open_revision(job.origin).split("train")
    shards = [shard for generation in reader.generations for shard in generation.shards]
    rows = tally.combine(tally.of_file(reader.path(shard)) for shard in shards)
    return {"rows": rows, "shards": [shard.md5 for shard in shards]}


def drive_a_cluster(job: Job) -> dict:
    """Build each of `job.builds` in this process, which so pays for its imports only once."""
    os.environ.update(AWS_ENDPOINT_URL=job.endpoint, PREFECT_API_URL=job.prefect)
    from shardmill.flows.connection import send_records
    from shardmill.flows.refresh import refresh

    scheduler, *workers = map(psutil.Process, job.pids)
    parts = {"driver": [psutil.Process()], "scheduler": [scheduler], "workers": workers}

    def clocks() -> dict[str, float]:
        used = {name: sum(sum(p.cpu_times()[:4]) for p in part) for name, part in parts.items()}
        return used | {"seconds": time.perf_counter()}

    figures = []
    for build in job.builds:
        _new_project(project := Path(build["project"]), build["params"], build["remote"])
        before = clocks()
        refresh(str(project), remote_only=True)
        send_records()
        figures.append({name: now - before[name] for name, now in clocks().items()})
    before = clocks()
    time.sleep(_IDLE_SECONDS)
    idle = (clocks()["workers"] - before["workers"]) / _IDLE_SECONDS / len(workers)
    return {"builds": figures, "idle": idle}


def _new_project(project: Path, params: dict, remote: str) -> None:
    from shardmill.scaffold.new_project import init

    init(project)
    (project / "params.yaml").write_text(yaml.safe_dump(params))
    _run(project, "dvc", "remote", "add", "--default", "s3", remote)


def _run(folder: Path, *command: str) -> None:
    subprocess.run(command, cwd=folder, check=True)
