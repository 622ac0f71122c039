"""Neither packing small files nor converting many at a time leaves a trace in the revision."""

import json
import pickle

import numpy as np
import pytest

from shardmill.columns.prepare import Preparer
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import CATALOG, Project
from shardmill.rows import joining
from tests.building import build
from tests.packing import never_pack, notes, pack_names, small_packs  # noqa: F401
from tests.readers.samples import npy, png, tar_of, zip_of

IMAGES = {f"{'ab'[n % 2]}/{n}.png": png(n) for n in range(24)}
LAYOUTS = {
    "lines": notes(range(24)),
    "classes": IMAGES,
    "table": IMAGES
    | {"metadata.csv": "file_name,caption\n" + "".join(f"{n},of {n}\n" for n in reversed(IMAGES))},
    "captions": IMAGES | {name.replace("png", "txt"): f"of {name}" for name in IMAGES},
    "arrays": {f"{n}.npy": npy(np.full((2, 3), n)) for n in range(12)},
    "parquet": {f"day={n}/a.parquet": {"x": [n, n + 0.5]} for n in range(12)},
    "archives": {f"{n}.zip": zip_of({f"{n}.txt": f"line {n}"}) for n in range(12)},
}


def catalog(root):
    return (root / CATALOG).read_bytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_packs_leave_no_trace_in_the_revision(tmp_path, monkeypatch, layout):
    packed = build(tmp_path / "packed", LAYOUTS[layout])
    never_pack(monkeypatch)
    loose = build(tmp_path / "loose", LAYOUTS[layout])
    assert pack_names(packed) and not pack_names(loose) and catalog(packed) == catalog(loose)


@pytest.mark.parametrize("layout", ["lines", "table"])
def test_a_cluster_is_sent_the_packs_and_reads_ranges_of_them(tmp_path, layout):
    sent = set()

    class Cluster(ThreadRunner):
        def map(self, verb, step, jobs, workers):
            sent.update(path.name for path in tmp_path.glob("exchange/*/inputs/*"))
            return super().map(verb, *pickle.loads(pickle.dumps((step, jobs))), workers)

    project = Project(build(tmp_path / "far", LAYOUTS[layout], stages=["download", "checksum"]))
    cluster = Cluster(Exchange.in_folder(tmp_path / "exchange", is_local=False))
    run_stage("reshuffle", project, load_params(project), cluster)
    assert sent == pack_names(project.root)
    assert catalog(project.root) == catalog(build(tmp_path / "here", LAYOUTS[layout]))


BROKEN = IMAGES | {"a/0.png": b"first", "a/10.png": b"in", "a/2.png": b"a run", "b/7.png": b""}
DOCUMENTS = {f"{n // 20}/{n}.txt": f"text {n % 25}\n" * (n % 4) for n in range(40)}
TOKENS = {"text": {"type": "text", "tokenizer": "bytes", "max_length": 4, "overflow": "split"}}
BY_FILE = {"train": [{"url": "raw", "options": {"unit": "file"}}]}
JOINED = {
    "bad images": (BROKEN, {"rows": {"max_bad": 4}}),
    "archive": ({"a.tar": tar_of(BROKEN)} | IMAGES, {"rows": {"max_bad": 4}}),
    "archive of lines": ({"a.zip": zip_of(DOCUMENTS)}, {"columns": TOKENS}),
    "segments": (
        DOCUMENTS,
        {"columns": TOKENS, "rows": {"dedup": True, "holdout": {"fraction": 0.3}}},
    ),
    "documents": (DOCUMENTS, {"sources": BY_FILE}),
    "partitions": ({f"day={n // 9}{'x' * (n > 20)}/{n}.txt": f"{n}" for n in range(27)}, {}),
    "json": ({f"{n:02}.json": json.dumps({"a": f"{n}" if n < 20 else n}) for n in range(20)}, {}),
}


@pytest.mark.parametrize("case", JOINED)
def test_joined_chunks_give_the_revision_that_single_ones_give(tmp_path, monkeypatch, case):
    (files, params), chunks, prepare = JOINED[case], [], Preparer._prepare
    monkeypatch.setattr(Preparer, "_prepare", lambda *args: chunks.append(1) or prepare(*args))
    joined, few = build(tmp_path / "joined", files, **params), len(chunks)
    monkeypatch.setattr(joining, "_MOST_JOINED", 0)
    single = build(tmp_path / "single", files, **params)
    assert catalog(joined) == catalog(single)
    assert few < len(chunks) - few
