"""From raw files to a tagged revision to a model, with data that every machine has.

    python examples/demo.py demo

The model learns which package of the standard library a docstring comes from.
"""

import argparse
import ast
import csv
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
import yaml
from common import BagOfNgrams, accuracy
from torch.nn.functional import cross_entropy

import shardmill

PACKAGES = "asyncio email http importlib logging multiprocessing unittest xml".split()  # noqa: SIM905
DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def extract_docstrings(raw):
    """One CSV file a package: rows sorted by label, the worst order to train in."""
    raw.mkdir(parents=True, exist_ok=True)
    for package in PACKAGES:
        with open(raw / f"{package}.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["text", "category"])
            for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
                for node in ast.walk(ast.parse(path.read_bytes())):
                    if isinstance(node, DEFINITIONS) and (text := ast.get_docstring(node)):
                        writer.writerow([" ".join(text.split()), package])


def run(folder, *command):
    print("$", *command, flush=True)
    program = [sys.executable, "-m"] if command[0] == "shardmill" else []
    if status := subprocess.run([*program, *command], cwd=folder).returncode:
        sys.exit(status)


def make_project(folder):
    run(folder, "git", "init", "--quiet")  # or init would join a repository around the folder
    run(folder, "shardmill", "init", ".")
    params = yaml.safe_load((folder / "params.yaml").read_text())
    params |= yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    (folder / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))


def train(folder):
    tag = shardmill.Dataset(folder).tag
    data = shardmill.Dataset(folder, "train", rev=tag)
    held_out = shardmill.Dataset(folder, "validation", rev=tag)
    print(f"Training on {tag}: {len(data)} docstrings from {', '.join(data.classes['category'])}")

    loader = shardmill.Loader(data, max_tokens=4096)
    model = BagOfNgrams(len(data.classes["category"]), longest=4, buckets=2**16)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    for epoch in range(1, 4):
        for batch in loader:
            optimiser.zero_grad()
            cross_entropy(model(batch), batch["category"], reduction="sum").backward()
            optimiser.step()
        score = accuracy(model, shardmill.Loader(held_out, max_tokens=4096), "category")
        print(f"epoch {epoch}: validation accuracy {score:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder, or that of an earlier run")
    folder = parser.parse_args().folder
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "raw/asyncio.csv").exists():
        parser.error(f"{folder} holds other files. Name a new folder.")
    extract_docstrings(folder / "raw")
    if not (folder / "params.yaml").exists():
        make_project(folder)
    run(folder, "shardmill", "refresh")
    train(folder)
