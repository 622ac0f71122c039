"""A project whose sources change between builds. A job has `params`, and `prefect` for a server."""

import os
import shutil
import statistics
import sys
from pathlib import Path
from types import SimpleNamespace as Job

import numpy as np
import pyarrow as pa
import yaml

from benchmarks import tally, workloads
from benchmarks.contenders.commands import new_project, timed
from shardmill.formats.manifest import Manifest
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import local_runner, run_stage
from shardmill.project import CATALOG, SHARDS, STAGES, Project
from shardmill.sources.fetch import update_sources
from shardmill.sources.plan import Update

_EMPTY_FLOW = "from prefect import flow\n\nflow(lambda: None, name='empty')()\n"


class _Refreshed:
    """A project that pushes to a folder, and the figures of its refreshes by name."""

    def __init__(self, job: Job) -> None:
        os.environ["PREFECT_API_URL"] = job.prefect
        self.root, self._remote = Path(job.scratch, "project"), Path(job.scratch, "remote")
        self.raw, self.runs = self.root / "raw", {}
        new_project(self.root, job)
        timed(self.root, "dvc", "remote", "add", "--default", "folder", str(self._remote))

    def refresh(self, name: str, expected: tally.Tally | None) -> None:
        pushed, shards = _bytes_below(self._remote), _shards_in(self.root)
        os.sync()
        seconds = timed(self.root, "shardmill", "refresh")
        if expected and tally.of_folder(self.root / SHARDS) != expected:
            raise SystemExit(f"after the refresh {name!r} the revision holds other rows")
        figures = {
            "seconds": seconds,
            "pushed": _bytes_below(self._remote) - pushed,
            "rewritten": sum(size for _, size in _shards_in(self.root) - shards),
        }
        self.runs.setdefault(name, []).append(figures)

    def empty_flow(self) -> None:
        (script := self.root.with_name("empty.py")).write_text(_EMPTY_FLOW)
        seconds = timed(self.root, sys.executable, str(script))
        self.runs.setdefault("empty flow", []).append({"seconds": seconds})

    def medians(self) -> dict:
        return {
            name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            for name, runs in self.runs.items()
        }


def additions(job: Job) -> dict:
    """`job.files` files with `job.rows`, then `job.repeats` times nothing, and `job.added` rows."""
    project, part = _Refreshed(job), workloads.table_part
    rows = workloads.write_parts(project.raw, part, job.rows, files=job.files)
    project.refresh("first", None)
    for repeat in range(1, job.repeats + 1):
        project.empty_flow()
        project.refresh("nothing changed", None)
        added = workloads.write_parts(project.raw / str(repeat), part, job.added, repeat, files=1)
        rows = tally.combine([rows, added])
        project.refresh("added", rows if repeat == job.repeats else None)
    return project.medians()


def small_files(job: Job) -> dict:
    """`job.files` text files in folders of a thousand, then nothing, then a hundredth more."""
    project, texts = _Refreshed(job), []
    for name, count in {
        "first": job.files,
        "nothing changed": 0,
        "added": job.files // 100,
    }.items():
        for number in range(len(texts), len(texts) + count):
            texts.append(f"This is file {number}.")
            (folder := project.raw / str(number // 1000)).mkdir(exist_ok=True)
            (folder / f"{number}.txt").write_text(texts[-1] + "\n")
        project.refresh(name, tally.of_table(pa.table({"text": texts})))
    return project.medians()


def appends(job: Job) -> dict:
    """A CSV file with the rows of `job.raw` a hundred times, and then once more."""
    project, parts = _Refreshed(job), sorted(Path(job.raw).iterdir())
    header = parts[0].read_bytes().partition(b"\n")[0] + b"\n"
    body = b"".join(path.read_bytes().removeprefix(header) for path in parts)
    with (project.raw / "log.csv").open("wb", buffering=0) as log:
        log.writelines([header, *[body] * 100, body[:30]])  # each time ending within a record
        project.refresh("first", None)
        for repeat in range(1, job.repeats + 1):
            project.empty_flow()
            log.write(body[30:] + body[:30])
            rows = tally.combine([job.rows] * (100 + repeat))
            project.refresh("appended", rows if repeat == job.repeats else None)
    return project.medians()


def corrections(job: Job) -> dict:
    """The files of `job.raw`, of which one is then edited and another removed."""
    project = _Refreshed(job)
    shutil.copytree(job.raw, project.raw, dirs_exist_ok=True)
    edited, *_, removed = sorted(project.raw.glob("*.parquet"))
    project.refresh("first", None)
    rows = tally.of_file(edited)[0]
    workloads.write_parts(project.raw, workloads.table_part, rows, seed=1, files=1)
    project.refresh("one edited", tally.of_folder(project.raw))
    removed.unlink()
    project.refresh("one removed", tally.of_folder(project.raw))
    return project.medians()


def class_mixing(job: Job) -> dict:
    """For each window and number of classes, how far a batch is from equal shares of them."""
    from shardmill import Dataset, Loader

    def distance(labels: np.ndarray, classes: int) -> float:
        shares = np.bincount(labels * classes // job.files, minlength=classes) / len(labels)
        return np.abs(shares - 1 / classes).sum() / 2

    figures = {}
    for window in job.windows:
        loader = Loader(Dataset(job.project), batch_size=1024, window=window, columns=["label"])
        batches = [batch["label"].numpy() for batch in loader if len(batch["label"]) == 1024]
        for classes in job.classes:
            distances = [distance(labels, classes) for labels in batches]
            figures[f"{classes} {window}"] = [np.mean(distances), np.max(distances)]
    return figures


def days(job: Job) -> dict:
    """A refresh's steps, without DVC and Prefect, after each of `job.days` new files."""
    from shardmill import Dataset

    project, tallies, figures, rewritten = Project(Path(job.scratch)), [], {}, 0
    (project / "params.yaml").write_text(yaml.safe_dump(job.params))
    params = load_params(project)
    for day in range(1, job.days + 1):
        folder, before = project / f"raw/{day}", _shards_in(project.root)
        tallies.append(workloads.write_parts(folder, workloads.table_part, job.rows, day, files=1))
        pins = update_sources(project, params, Update(), local_runner(project)).lock
        for stage in STAGES:
            run_stage(stage, project, params)
        rewritten += sum(size for _, size in _shards_in(project.root) - before)
        figures[day] = {
            "times": rewritten / sum(size for _, size in _shards_in(project.root)),
            "generations": len({pin.generation for pin in pins.by_path().values()}),
        }
    if tally.of_table(Dataset(project.root).to_arrow()) != tally.combine(tallies):
        raise SystemExit("the last build holds other rows")
    return figures


def _shards_in(root: Path) -> set[tuple[str, int]]:
    """The MD5 and size of each, by which one that is written again differs from one that stays."""
    if not (path := root / CATALOG).exists():
        return set()
    splits = Manifest.from_bytes(path.read_bytes(), CATALOG).splits.values()
    return {(shard.md5, shard.size) for split in splits for shard in split.shards}


def _bytes_below(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
