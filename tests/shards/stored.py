"""Looking at what the reshuffle stage stored, with nothing but Arrow."""

import hashlib
from collections import Counter

import pyarrow as pa

from shardmill.formats.manifest import ORIGIN, Manifest
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import CATALOG, STAGES, WORK, Project
from tests.building import build


class Watching(ThreadRunner):
    """Counts jobs by verb, and calls `before` ahead of each verb."""

    def __init__(self, root, before=lambda verb: None):
        super().__init__(Exchange.in_folder(root / WORK))
        self.__dict__.update(jobs=Counter(), before=before, project=Project(root))

    def map(self, verb, step, jobs, workers):
        self.before(verb)
        self.jobs[verb] += len(jobs)
        return super().map(verb, step, jobs, workers)

    def reshuffle(self):
        return run_stage("reshuffle", self.project, load_params(self.project), self).summary()


def shuffled(folder, files=None, **params):
    return build(folder, files, stages=STAGES[:3], **params)


def catalog(root):
    return Manifest.from_bytes((root / CATALOG).read_bytes(), CATALOG)


def rows(root, split="train"):
    """Rows as dicts, in stored order."""
    tables = [
        pa.ipc.open_file(root / s.path).read_all() for s in catalog(root).splits[split].shards
    ]
    return [row for table in tables for row in table.drop_columns(ORIGIN).to_pylist()]


def column(root, name, split="train", by="id"):
    """A column's values, in the order of the column `by`."""
    return [row.get(name) for row in sorted(rows(root, split), key=lambda row: row[by])]


def types(root):
    return {name: column.describe() for name, column in catalog(root).columns.items()}


def digests(root):
    folder = root / "data" / "shards"
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): hashlib.md5(p.read_bytes()).hexdigest() for p in files}
