import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Error
from shardmill.base.errors import GateError
from shardmill.formats.manifest import Column, File, Generation, Manifest, Split, encode_type
from shardmill.params.sections import Gates
from shardmill.pipeline.steps import catalog_of
from shardmill.project import Project
from shardmill.publishing.gates import check_gates, objections
from tests import building
from tests.projects import git, publish, records, run, set_params, tags, texts, write_rows

FILE = File(path="a", md5="0" * 32, size=0)


def build(rows=100, quarantined=0, split="train", **types):
    generation = Generation(
        number=0, rows=rows, shards=(), blocks=FILE, sources=FILE, quarantined=quarantined
    )
    columns = {
        name: Column(type="number", arrow=encode_type(arrow_type))
        for name, arrow_type in (types or {"x": pa.int32()}).items()
    }
    splits = {split: Split(generations=(generation,))}
    return Manifest(libraries={}, columns=columns, classes={}, splits=splits)


@pytest.mark.parametrize(
    ("new", "objection", "opened"),
    [
        (build(89), "train fell from 100 to 89 rows, by 11.0%", {"max_row_drop": 0.11}),
        (build(split="other"), "train fell from 100 to 0", {"max_row_drop": None}),
        (build(split="other"), "no longer makes that split", {"max_row_drop": None}),
        (build(x=pa.float32()), "'x' was number int32 and is number float32", None),
        (build(y=pa.int32()), "'x' is gone, 'y' is new", None),
        (build(98, 2), "2 of 100 records quarantined", {"max_quarantined": 0.02}),
    ],
)
def test_each_gate_names_its_cause_and_can_be_opened(new, objection, opened):
    opened = opened or {"allow_schema_change": True}

    [found] = objections(Gates(), build(), new)

    assert objection in found
    assert f"gates.{next(iter(opened))}" in found
    assert objections(Gates(**opened), build(), new) == []


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.integers(0, 10**9))
def test_an_accepted_build_and_its_growth_pass(rows, quarantined, added):
    strict = Gates(max_row_drop=0, max_quarantined=0)

    assert objections(strict, build(rows, quarantined), build(rows + added, quarantined)) == []


def test_segments_do_not_dilute_the_share_of_bad_records(tmp_path):
    lines = f'{{"text": "{"x" * 400}"}}\n' * 3 + "broken\n"
    text = {"type": "text", "tokenizer": "bytes", "max_length": 4, "overflow": "split"}
    root = building.build(tmp_path, {"a.jsonl": lines}, columns={"text": text}, rows={"max_bad": 1})
    git(root, "init", "-q")

    with pytest.raises(Error, match="1 of 4 records quarantined"):
        check_gates(Project(root), catalog_of(Project(root), None), Gates(), None)


def test_a_stopped_build_is_undone_until_it_is_accepted(root, caplog):
    before, head = records(root), git(root, "rev-parse", "HEAD")
    write_rows(root / "raw/a.csv", range(100), categories=("new", "odd"))

    with pytest.raises(GateError, match=r"(?s)data-v1 is still.*200 to 100 rows") as stop:
        publish(root)

    assert "these shrank: a.csv (200 rows, now 100)" in str(stop.value)
    assert "--accept" in str(stop.value) and "Custom run" in str(stop.value)
    assert (records(root), git(root, "rev-parse", "HEAD")) == (before, head)
    assert (tags(root), len(texts(root))) == (["data-v1"], 200)
    assert publish(root, accept=True).tag == "data-v2"
    assert "Accepted, though a gate objected:\n  - train fell from 200" in caplog.text
    assert not publish(root).published


def test_a_file_that_is_gone_is_named(root):
    (root / "raw/a.csv").unlink()
    write_rows(root / "raw/b.csv", range(50))

    with pytest.raises(GateError, match=r"these shrank: a\.csv \(200 rows, gone\)\n"):
        publish(root)


def test_a_file_that_has_lost_its_rows_is_stopped_though_the_total_grew(root):
    write_rows(root / "raw/a.csv", [])
    write_rows(root / "raw/b.csv", range(300))

    with pytest.raises(Error, match=r"gone empty: train/a\.csv"):
        publish(root)


@pytest.mark.slow
def test_an_entry_that_has_lost_its_files_is_stopped_even_after_dvc_repro(root):
    set_params(root, sources={"train": [{"url": "raw/*.csv"}, {"url": "raw/more"}]})
    write_rows(root / "raw/more/b.csv", range(200, 205))
    publish(root)
    (root / "raw/more/b.csv").unlink()
    run(root, "dvc", "repro", "download")

    with pytest.raises(Error, match="gone empty: train: raw/more"):
        publish(root)
