"""Generations are reused wherever their revision is, until something that shaped them changes."""

import json
import os
import shutil
from importlib import metadata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Dataset, Error
from shardmill.formats.corrections import CORRECTIONS
from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import CATALOG, SOURCES_LOCK, Project
from shardmill.publishing.preview import preview
from shardmill.publishing.refresh import Request
from shardmill.rows.dedup import Dedup
from shardmill.shards.reuse import is_outdated, to_rebuild
from tests.building import build
from tests.projects import git, make_project, publish, run, set_params, write_rows
from tests.readers.samples import parquet
from tests.shards.stored import Watching, catalog, column, digests, rows, shuffled
from tests.sources.sites import flip_a_byte

PINNING = ["download", "checksum"]
ROWS = {"rows": {"dedup": True, "holdout": {"fraction": 0.2}}}
SETTINGS = ROWS | {
    "columns": {"text": {"type": "text", "tokenizer": "bytes"}, "kind": {"type": "label"}},
}


def table(numbers):
    return "id,text,kind\n" + "".join(f"{n},row {n},{'abc'[n % 3]}\n" for n in numbers)


def forget(root):
    """Leave what `dvc pull` gives a fresh clone."""
    shutil.rmtree(root / ".shardmill")
    return root


def pending(root):
    project = Project(root)
    pins = SourcesLock.load(project / SOURCES_LOCK)
    return [found.number for found in to_rebuild(project, load_params(project), pins)]


def outdated(root):
    return is_outdated(Project(root), load_params(Project(root)))


def test_an_unchanged_entry_that_mixes_splits_is_looked_at_again(tmp_path, monkeypatch):
    files = {f"{name}.parquet": parquet(pa.table({"id": [name]})) for name in ("train", "test")}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("shardmill.readers.layouts.grouping.check_splits", lambda *_: None)
        root = shuffled(tmp_path, files)
    assert outdated(root)
    with pytest.raises(Error, match="named as different splits"):
        Watching(root).reshuffle()
    merged = {"url": "raw", "options": {"members": list(files)}}
    assert not outdated(shuffled(root, sources={"train": [merged]}))


def test_the_summary_names_each_generation_that_was_written(tmp_path):
    root = build(tmp_path, {"a.csv": table(range(10))})
    build(root, {"b.csv": table(range(10, 20))})
    build(root, {"a.csv": table(range(5)), "c.csv": table(range(20, 30))}, PINNING)
    assert "wrote generations 0, 2 whole, kept 1 unchanged" in Watching(root).reshuffle()


def test_another_copy_reads_and_writes_only_the_new_file(tmp_path):
    root = forget(build(tmp_path, {"a.csv": table(range(300))}, **SETTINGS))
    build(root, {"b.csv": table(range(290, 310))}, PINNING, **SETTINGS)
    assert pending(root) == [1]
    runner = Watching(root)
    assert "wrote generation 1 whole, kept 1 unchanged" in runner.reshuffle()
    run_stage("index", runner.project, load_params(runner.project), runner)
    assert runner.jobs == {"scatter": 1, "gather": 2, "index": 2}  # train and validation
    assert sorted(column(root, "id") + column(root, "id", "validation")) == list(range(310))
    assert pending(root) == []


VALUES = {
    "whole": lambda n: n,
    "negative": lambda n: 5 - n,
    "late fraction": lambda n: n + 0.5 if n > 50 else -n,
    "late values": lambda n: n if n > 50 else None,
    "late word": lambda n: "many" if n == 55 else str(n),
}


def source(suffix, kind, start):
    rows = [
        {"id": start + n, "x": VALUES[kind](n), "y": f"c{(start + n) // 45}"} for n in range(60)
    ]
    if suffix == "jsonl":
        return "\n".join(map(json.dumps, rows))
    lines = (",".join("" if v is None else str(v) for v in row.values()) for row in rows)
    return "\n".join(["id,x,y", *lines])


HISTORIES = st.one_of(
    st.lists(st.tuples(st.just("csv"), st.sampled_from(list(VALUES))), min_size=2, max_size=3),
    st.lists(st.tuples(st.just("jsonl"), st.sampled_from([*VALUES][:4])), min_size=2, max_size=3),
)


@settings(max_examples=8)
@given(HISTORIES, st.booleans())
def test_a_reused_build_equals_one_made_afresh_under_another_budget(
    tmp_path_factory, history, drops_last
):
    root = tmp_path_factory.mktemp("p")
    params = {"columns": {"y": {"type": "label"}}, "rows": {"dedup": True}}
    for number, (suffix, kind) in enumerate(history):
        forget(shuffled(root, {f"{number}.{suffix}": source(suffix, kind, 40 * number)}, **params))
    if drops_last:
        params["gates"] = {"allow_stale_sources": True}  # as it has forgotten having the file
        max((root / "raw").iterdir()).unlink()
    reused = digests(shuffled(root, **params))
    shutil.rmtree(forget(root) / "data")
    assert digests(shuffled(root, runtime={"memory": "8kB"}, **params)) == reused


def test_only_plain_generations_that_lack_their_number_are_built_again(tmp_path, monkeypatch):
    entries = [{"url": "raw/a.csv"}, {"url": "raw/b.csv", "options": {"layout": "plain"}}]
    shuffled(tmp_path, {"a.csv": table(range(9))}, sources={"train": entries[:1]})
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("shardmill.readers.dispatch.PLAIN_LAYOUT", "grouping")
        earlier_release.setattr("shardmill.shards.reuse.PLAIN_LAYOUT", None)
        root = build(tmp_path, {"b.csv": table(range(9, 12))}, sources={"train": entries})
    revision = Dataset(root).revision
    assert outdated(root) and pending(root) == [1]
    build(root, sources={"train": entries})
    assert not outdated(root) and Dataset(root).revision == revision


def test_a_wide_generation_keeps_the_blocks_of_an_earlier_release(tmp_path, monkeypatch):
    files = {"a.parquet": {f"c{n}": range(100) for n in range(40)}}
    with monkeypatch.context() as earlier:
        earlier.setattr("shardmill.shards.gather_pass._is_wide", lambda types: False)
        before = digests(root := shuffled(tmp_path / "old", files))
    assert (outdated(root), pending(root)) == (False, [])
    assert digests(shuffled(root)) == before != digests(fresh := shuffled(tmp_path / "new", files))
    assert rows(root) == rows(fresh)


def test_a_pulled_shard_that_is_damaged_is_built_again(tmp_path):
    root = forget(shuffled(tmp_path, {"a.csv": table(range(50))}))
    before = digests(root)
    with next((root / "data").rglob("*.arrow")).open("r+b") as shard:
        shard.write(b"X")
    assert digests(shuffled(root)) == before


def test_a_write_within_the_tick_of_a_coarse_disk_is_noticed(tmp_path):
    root = shuffled(tmp_path, {"a.csv": table(range(50))})
    before, shard = digests(root), next((root / "data/shards").rglob("*.arrow"))
    second = int(shard.stat().st_mtime)
    flip_a_byte(shard)
    os.utime(shard, (second, second))
    assert digests(shuffled(root)) == before


def test_other_params_are_not_served_from_the_last_build(tmp_path):
    root = forget(shuffled(tmp_path, {"a.csv": table(range(50))}))
    for params in ({"shuffle": {"shards": 3}}, {"columns": {"kind": {"type": "label"}}}):
        assert pending(build(root, stages=PINNING, **params)) == [0]
    assert pending(build(root, stages=PINNING, rows={"max_bad": 5})) == []


def test_a_step_that_is_switched_off_changes_no_digest(tmp_path):
    root = shuffled(tmp_path, {"a.csv": table(range(50))})
    assert pending(build(root, stages=PINNING, rows={"dedup": False, "where": None})) == []


def test_a_corrected_step_rebuilds_what_it_made(tmp_path, monkeypatch):
    root = shuffled(tmp_path, {"a.csv": table(range(50))}, rows={"dedup": True})
    assert pending(root) == []
    monkeypatch.setattr(Dedup, "correction", Dedup.correction + 1)
    assert pending(root) == [0]
    assert pending(shuffled(root, rows={"dedup": True})) == []


@pytest.fixture
def two_formats(tmp_path):
    shuffled(tmp_path, {"a.csv": "id\n1\n2\n"})
    return shuffled(tmp_path, {"b.jsonl": '{"id": 3}\n{"id": 4}\n'})


def test_a_correction_rebuilds_what_used_it_and_alone_changes_no_byte(two_formats, monkeypatch):
    root, before = two_formats, digests(two_formats)
    monkeypatch.setitem(CORRECTIONS, "parquet", 99)
    assert (outdated(root), pending(root)) == (False, [])
    monkeypatch.setitem(CORRECTIONS, "jsonl", 99)
    assert (outdated(root), pending(root)) == (True, [1])
    assert "wrote generation 1 whole, kept 1 unchanged" in Watching(root).reshuffle()
    assert digests(root) == before
    assert (outdated(root), pending(root)) == (False, [])


def test_library_versions_are_recorded_where_used_and_force_no_rebuild(tmp_path, monkeypatch):
    columns = {"text": {"type": "text", "tokenizer": "bpe", "bpe": {"vocab_size": 260}}}
    root = forget(build(tmp_path, {"a.csv": table(range(20))}, columns=columns))
    revision, used = Dataset(root).revision, ("numpy", "pyarrow", "shardmill", "tokenizers")
    for lookup in ("shardmill.base.remarks._version", "shardmill.shards.catalog.version"):
        monkeypatch.setattr(lookup, lambda name: "99")
    assert Dataset(build(root, columns=columns)).revision == revision
    build(root, {"b.csv": "id\n20\n"}, columns=columns)
    assert [g.built_from.libraries for g in catalog(root).generations()] == [
        {name: metadata.version(name) for name in used},
        dict.fromkeys(used[:3], "99"),
    ]
    assert json.loads((root / CATALOG).read_text())["format_version"] == 2


@pytest.mark.slow
def test_a_fresh_clone_rewrites_what_its_dry_run_says(tmp_path):
    root = make_project(tmp_path / "first", 2000, tmp_path / "store")
    set_params(root, **ROWS)
    git(root, "add", "--force", "raw")
    publish(root)
    git(root, "commit", "--allow-empty", "-m", "Add the sources")
    git(tmp_path, "clone", "first", "second")
    clone, old = tmp_path / "second", (root / "raw" / "a.csv").stat().st_size
    write_rows(clone / "raw" / "b.csv", range(2000, 2020))
    new = (clone / "raw" / "b.csv").stat().st_size
    assert preview(Project(clone), Request()).changes.rewrite_bytes == old + new

    run(clone, "dvc", "pull")
    foreseen = preview(Project(clone), Request()).changes
    outcome = publish(clone)
    assert (foreseen.rewrite_bytes, outcome.changes) == (new, foreseen)
    assert "wrote generation 1 whole, kept 1 unchanged" in outcome.stages["reshuffle"].summary()

    set_params(clone, shuffle={"seed": 1})
    foreseen = preview(Project(clone), Request())
    assert foreseen.changes.rewrite_bytes == old + new
    assert foreseen.describe().startswith("No source has changed.\nDownload 0 B and reshuffle")
