"""Builds that were never published, which a run has open or has recorded."""

import pickle

import pyarrow as pa
import pytest

import shardmill
from shardmill.base.errors import GateError
from tests.projects import run, tags


def build(root, rows, **options):
    return shardmill.build(pa.table({"x": range(rows)}), root, **options)


def values(data):
    return sorted(data.to_arrow()["x"].to_pylist())


def reopened(record):
    return shardmill.Dataset(record["project"], record["split"], rev=record["revision"])


def test_a_recorded_build_outlasts_later_builds_and_gc_until_it_is_given_up(tmp_path, cli):
    root = tmp_path / "project"
    record = build(root, 100).record()
    unrecorded = build(root, 50).revision
    build(root, 5)

    assert cli(root, "gc", "--yes", "--json")[1]["kept_for"] == ["a recorded build"]

    assert values(reopened(record)) == list(range(100))
    with pytest.raises(shardmill.Error, match="has no revision"):
        shardmill.Dataset(root, rev=unrecorded)
    latest = shardmill.Dataset(root).record()
    assert "Not kept: 1 unpublished build" in cli(root, "gc", "--keep", "1", "--yes")[1]
    with pytest.raises(shardmill.Error, match="has no revision"):
        reopened(record)
    build(root, 6)
    assert values(reopened(latest)) == list(range(5))


def test_gc_leaves_a_build_for_as_long_as_it_is_open(tmp_path, cli):
    root = tmp_path / "project"
    data = pickle.loads(pickle.dumps(build(root, 100)))
    build(root, 5)

    cli(root, "gc", "--yes")

    assert values(data) == list(range(100))
    del data
    assert cli(root, "gc", "--json")[1]["cache"]


@pytest.mark.slow
def test_in_a_shared_cache_anothers_gc_leaves_an_open_build(tmp_path, cli):
    mine, theirs = tmp_path / "mine", tmp_path / "theirs"
    for root in (mine, theirs):
        build(root, 1)
        run(root, "dvc", "config", "cache.dir", tmp_path / "cache")
    for rows in (100, 200):
        build(theirs, rows, publish=True)
    data = build(mine, 100)
    build(mine, 7)

    assert cli(theirs, "gc", "--keep", "1", "--yes")[0] == 0

    assert values(data) == values(reopened(data.record())) == list(range(100))


def test_build_publishes_through_the_gates(tmp_path):
    root = tmp_path / "project"
    assert [build(root, rows, publish=True).tag for rows in (100, 100, 110)] == [
        *("data-v1", "data-v1", "data-v2")
    ]
    with pytest.raises(GateError, match="110 to 5 rows"):
        build(root, 5, publish=True)
    assert (tags(root), len(shardmill.Dataset(root))) == (["data-v1", "data-v2"], 110)


@pytest.mark.slow
def test_publishing_from_python_leaves_prefect_and_the_programs_logging_alone(tmp_path):
    code = (
        "import logging, sys, pyarrow, shardmill\n"
        "shardmill.build(pyarrow.table({'x': [1]}), 'project', publish=True)\n"
        "print('prefect' in sys.modules, logging.getLogger().handlers)"
    )
    done = run(tmp_path, "python", "-c", code)
    assert (done.stdout, done.stderr.count("Published data-v1")) == ("False []\n", 1)
