"""The data project at the repository's root."""

import json
import shutil
from pathlib import Path

import yaml

from tests.projects import git, run

CHECKOUT = Path(__file__).parents[1]
FILES = ["dvc.yaml", "dvc.lock", "params.yaml", "sources.lock", "columns.lock", "metrics.json"]
FILES += [".dvc/config", ".dvc/.gitignore", "data/.gitignore", "examples/train_stage.py"]


def test_the_stages_reproduce_the_committed_hashes_and_training_follows_the_data(tmp_path):
    shutil.copytree(CHECKOUT / "raw", tmp_path / "raw")
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(CHECKOUT / name, tmp_path / name)
    git(tmp_path, "init")
    run(tmp_path, "dvc", "repro")
    ours, committed = (yaml.safe_load((d / "dvc.lock").read_text()) for d in (tmp_path, CHECKOUT))
    for stage in ("download", "checksum", "reshuffle", "index"):
        assert ours["stages"][stage] == committed["stages"][stage]
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] > 0.9

    (tmp_path / "raw" / "train" / "more.csv").write_text("text,category\nFog clears.,weather\n")
    run(tmp_path, "dvc", "repro")
    assert json.loads((tmp_path / "metrics.json").read_text())["rows"] == 301
