"""Builds with `rows.steps`, and a record of what their functions were called with."""

import textwrap

from shardmill import Dataset
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import STAGES
from tests.building import write_params, write_raw

SPLITS = {"train": [{"url": "raw/train"}], "test": [{"url": "raw/test"}]}
NOTE = """
import os
def note(*values):
    with open(os.environ.get("NOTES", os.getcwd() + ".notes"), "a") as file:
        print(*values, file=file)
"""


def write_code(root, code):
    """Write prep.py, in which `note` adds a line to those that `noted` gives."""
    root.mkdir(exist_ok=True)
    (root / "prep.py").write_text(NOTE + textwrap.dedent(code))


def noted(root):
    """The lines noted since the last call."""
    path = root.with_name(f"{root.name}.notes")
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def stepped(root, steps, files=None, rows=None, **params):
    """Build, and return the result of the reshuffle."""
    write_raw(root, files or {})
    project = write_params(root, rows={"steps": steps, **(rows or {})}, **params)
    results = {stage: run_stage(stage, project, load_params(project)) for stage in STAGES}
    return results["reshuffle"]


def rows_of(root, split="train", by="id"):
    return sorted(Dataset(root, split=split).to_arrow().to_pylist(), key=lambda row: row[by])


def ids_of(root, split="train"):
    return [row["id"] for row in rows_of(root, split)]


def stored_bytes(root):
    """The bytes of every file of the build."""
    paths = [*root.glob("data/shards/**/*"), *root.glob("data/index/**/*")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}
