"""A project whose sources change between builds. A job has `params`, and `prefect` for a server."""

import os
import statistics
import sys
from pathlib import Path
from types import SimpleNamespace as Job

from benchmarks import tally, workloads
from benchmarks.contenders.commands import new_project, timed
from shardmill.project import SHARDS

_EMPTY_FLOW = "from prefect import flow\n\nflow(lambda: None, name='empty')()\n"


class Refreshed:
    """A project that pushes to a folder, and the figures of its refreshes by name."""

    def __init__(self, job: Job) -> None:
        os.environ["PREFECT_API_URL"] = job.prefect
        self.root, self._remote = Path(job.scratch, "project"), Path(job.scratch, "remote")
        self.raw, self.runs = self.root / "raw", {}
        new_project(self.root, job)
        timed(self.root, "dvc", "remote", "add", "--default", "folder", str(self._remote))

    def refresh(self, name: str, expected: tally.Tally | None) -> None:
        before = _bytes_below(self._remote)
        os.sync()
        figures = timed(self.root, "shardmill", "refresh")
        if expected and tally.of_folder(self.root / SHARDS) != expected:
            raise SystemExit(f"after the refresh {name!r} the revision holds other rows")
        figures["pushed"] = (_bytes_below(self._remote) - before) / 1e6
        figures["objects"] = sum(path.is_file() for path in self._remote.rglob("*"))
        self.runs.setdefault(name, []).append(figures)

    def empty_flow(self) -> None:
        (script := self.root.with_name("empty.py")).write_text(_EMPTY_FLOW)
        figures = timed(self.root, sys.executable, str(script))
        self.runs.setdefault("an empty Prefect flow", []).append(figures)

    def medians(self) -> dict:
        return {
            name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            for name, runs in self.runs.items()
        }


def additions(job: Job) -> dict:
    """`job.files` files with `job.rows`, then `job.repeats` times nothing, and `job.added` rows."""
    project, part = Refreshed(job), workloads.table_part
    rows = workloads.write_parts(project.raw, part, job.rows, files=job.files)
    project.refresh("first", None)
    for repeat in range(1, job.repeats + 1):
        project.empty_flow()
        project.refresh("nothing changed", None)
        added = workloads.write_parts(project.raw / str(repeat), part, job.added, repeat, files=1)
        rows = tally.combine([rows, added])
        project.refresh("1% added", rows if repeat == job.repeats else None)
    return project.medians()


def _bytes_below(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
