"""Row steps in jobs that, as on a cluster, are pickled and reach files only by the exchange."""

import pickle

import psutil
import pytest

from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import STAGES
from shardmill.rows import cluster_pipeline
from tests.building import write_params, write_raw
from tests.projects import wait_for
from tests.rows.stepping import SPLITS, ids_of, noted, stepped, stored_bytes, write_code

CODE = """
    class Scorer:
        def __init__(self):
            note("made")
        def __call__(self, batch):
            note(*batch["id"])
            return batch | {"score": [n / 10 for n in batch["id"]]}
"""


class Worker(ThreadRunner):
    """One worker process with one thread."""

    def map(self, verb, step, jobs, workers):
        return super().map(verb, step, [pickle.loads(pickle.dumps(job)) for job in jobs], 1)


def table(ids):
    return {"id": ids, "text": [f"word {n % 100}" for n in ids]}


@pytest.mark.slow
def test_a_worker_makes_a_class_once_and_the_cache_comes_back_to_the_driver(tmp_path, monkeypatch):
    local, root, shared = tmp_path / "local", tmp_path / "driver", tmp_path / "shared"
    files = {"train/a.parquet": table(range(6)), "test/a.parquet": table([104])}
    steps = [
        {"join": "stars.csv", "by": "id"},
        {"decontaminate": "text", "against": "test"},
        {"map": "prep:Scorer", "batch": 3, "cache": True},
        {"where": "score > 0"},
    ]
    for folder in (local, root):
        write_code(folder, CODE)
        (folder / "stars.csv").write_text("id,stars\n1,5\n104,2\n")
    stepped(local, steps, files, sources=SPLITS)
    monkeypatch.setenv("NOTES", f"{root}.notes")
    monkeypatch.setattr(cluster_pipeline, "_IDLE_SECONDS", 3)
    before = set(psutil.Process().children())

    def calls():
        write_raw(root, files)
        project = write_params(root, sources=SPLITS, rows={"steps": steps})
        worker = Worker(Exchange.in_folder(shared, is_local=False))
        for stage in STAGES:
            run_stage(
                stage, project, load_params(project), worker if stage == "reshuffle" else None
            )
        assert not [path for path in shared.rglob("*") if path.is_file()]
        return noted(root)

    assert calls() == ["made", "0 1 2", "3 5", "104"]
    assert stored_bytes(root) == stored_bytes(local)
    wait_for(lambda: set(psutil.Process().children()) <= before)

    steps[-1]["where"] = "score > 0.15"
    files["test/b.parquet"] = table([109])
    assert calls() == ["made", "109"]
    assert ids_of(root) == [2, 3, 5]
    wait_for(lambda: set(psutil.Process().children()) <= before)
