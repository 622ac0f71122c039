"""A project stored in format version 1. Its files are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from shardmill import Dataset, Loader
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import STAGES, Project

STORED = Path(__file__).parent / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(STORED, tmp_path / "project")


def check_rows(data):
    assert data.classes == {"kind": ["fig", "pear", "apple"]}
    assert data.to_arrow().to_pylist() == [
        {
            "id": n,
            "text": list(("é" + "x" * (n * 5 % 11)).encode()),
            "kind": n % 2 if n < 12 else 2,
            "x": [n, 1, 2, n],
        }
        for n in EXPECTED["stored"]
    ]


def test_the_shards_and_manifest_open_whole(root):
    check_rows(data := Dataset(root))
    assert data.revision == EXPECTED["revision"]
    origin = data.trace(EXPECTED["stored"].index(14))
    assert (origin.source, origin.position) == ("b.jsonl", 2)


def test_the_index_gives_the_same_epoch_and_the_state_resumes_it(root):
    loader = Loader(Dataset(root), max_tokens=32, seed=3)
    loader.set_epoch(1)
    assert [batch["id"].tolist() for batch in loader] == EXPECTED["epoch"]
    loader.load_state_dict(json.loads((root / "state.json").read_text()))
    assert [batch["id"].tolist() for batch in loader] == EXPECTED["epoch"][2:]
    [rest] = Loader(Dataset(root), 16, after=json.loads((root / "state.json").read_text()))
    assert sorted(rest["id"].tolist()) == sorted(
        row for own in EXPECTED["epoch"][2:] for row in own
    )


def test_both_locks_rebuild_the_same_generations_classes_and_order(root):
    shutil.rmtree(root / "data")
    for stage in STAGES:
        run_stage(stage, Project(root), load_params(Project(root)))
    check_rows(Dataset(root))
