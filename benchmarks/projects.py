"""shardmill projects over the workloads."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.clocks import CORES
from benchmarks.contenders.stages import run_stages
from benchmarks.environment import CHECKOUT
from benchmarks.harness import Bench, Contender
from benchmarks.workloads import Workload, banking77
from shardmill.project import STAGES

MEMORY = 512_000_000
_BUILDING_CODE = ("sources", "readers", "columns", "kinds", "rows", "shards", "index")


def params(source: Path | str, **sections: Any) -> dict:
    """The defaults, with a budget of 512 MB and as many workers as the peers have cores."""
    tracked = {"columns": {}, "rows": {}, "shuffle": {}, "index": {}}
    runtime = {"memory": MEMORY, "workers": CORES}
    return {"sources": {"train": [{"url": str(source)}]}, **tracked, "runtime": runtime, **sections}


def banking77_params(tokenizer: str) -> dict:
    sources = {split: [{"url": f"{banking77()}/{split}.csv"}] for split in ("train", "test")}
    columns = {"text": {"type": "text", "tokenizer": tokenizer}, "category": {"type": "label"}}
    return params("raw", sources=sources, columns=columns)


def write_params(folder: Path, settings: dict) -> None:
    (folder / "params.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


def build(bench: Bench, folder: Path, settings: dict, stages: Sequence[str] = STAGES) -> None:
    write_params(folder, settings)
    bench.run(Contender("shardmill", run_stages, {"project": folder, "stages": stages}))


def kept(bench: Bench, name: str, settings: dict, stages: Sequence[str] = STAGES) -> Path:
    """A project that is built again only when its settings or the code that builds it change."""
    stamp = hashlib.sha256(repr((settings, stages)).encode())
    for package in _BUILDING_CODE:
        for path in sorted((CHECKOUT / "shardmill" / package).rglob("*.py")):
            stamp.update(path.read_bytes())
    return bench.kept(
        f"{name}.shardmill",
        lambda folder: build(bench, folder, settings, stages),
        stamp.hexdigest(),
    )


def built(bench: Bench, workload: Workload, **sections: Any) -> Path:
    return kept(bench, workload.folder.name, params(workload.raw, **sections))


def downloaded(bench: Bench, workload: Workload) -> Path:
    return kept(bench, f"{workload.folder.name}-downloaded", params(workload.raw), STAGES[:2])
