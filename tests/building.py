"""Builds for tests: the four real stages in this process, without Git or DVC."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import STAGES, Project


def write_params(folder, **params):
    """Write params.yaml. Unless `sources` is given, train is the folder raw/."""
    folder = Path(folder)
    (folder / "raw").mkdir(parents=True, exist_ok=True)
    sections = {"columns": {}, "rows": {}, "shuffle": {}, "index": {}}
    params = {"sources": {"train": [{"url": "raw"}]}, **sections, **params}
    (folder / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))
    return Project(folder)


def write_raw(folder, files):
    """Write raw/<name> for each item: text, bytes, or a table or dict of columns as Parquet."""
    for name, content in files.items():
        path = Path(folder) / "raw" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            pq.write_table(pa.table(content), path)


def build(folder, files=None, stages=STAGES, **params):
    """Build `folder`, which `shardmill.Dataset` can then open."""
    write_raw(folder, files or {})
    project = write_params(folder, **params)
    for stage in stages:
        run_stage(stage, project, load_params(project)).log(stage)
    return project.root
