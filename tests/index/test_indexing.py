import hashlib
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest

from shardmill import Dataset, Error
from shardmill.index import indexing
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import catalog_of
from shardmill.project import Project
from shardmill.revisions.split_index import Lengths, bucket_edges, length_histogram
from tests.building import build

SOURCE = [[1] * (row % 23) for row in range(200)]
TARGET = [[2] * (row % 7) if row % 5 else None for row in range(200)]
FILES = {"a.parquet": {"source": SOURCE, "target": TARGET, "note": ["x"] * 200}}


class RecordingRunner:
    """Sends jobs as a cluster would, by pickle and through a folder of its own."""

    def __init__(self, folder):
        self.exchange, self.jobs = Exchange.in_folder(folder, is_local=False), []

    def map(self, verb, step, jobs, workers):
        self.jobs += jobs
        return ThreadRunner(self.exchange).map(
            verb, step, pickle.loads(pickle.dumps(jobs)), workers
        )


def index_again(folder, **params):
    project = Project(build(folder, stages=(), **params))
    runner = RecordingRunner(folder / "exchange")
    indexing.index(project, load_params(project), runner, catalog_of(project, None))
    return runner.jobs


def index_files(folder):
    paths = (folder / "data/index").rglob("*.*")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_each_sequence_has_its_lengths_in_stored_order(tmp_path):
    data = Dataset(build(tmp_path, FILES, shuffle={"shards": 3}))
    for name in ("source", "target"):
        stored = [len(row or ()) for row in data.to_arrow()[name].to_pylist()]
        assert Lengths(data.reader, 0, name)[np.arange(200)].tolist() == stored
    for file in data.reader.generations[0].index.values():
        assert hashlib.md5((tmp_path / file.path).read_bytes()).hexdigest() == file.md5


@pytest.mark.parametrize("length", [None, "target"])
def test_a_rows_length_is_the_named_sequences_or_else_its_longest(tmp_path, length):
    reader = Dataset(build(tmp_path, FILES, index={"length": length, "buckets": 4})).reader
    pairs = [
        (len(source), len(target or ())) for source, target in zip(SOURCE, TARGET, strict=True)
    ]
    expected = Counter(pair[1] if length else max(pair) for pair in pairs)
    assert dict(zip(*length_histogram(reader), strict=True)) == expected
    assert len(bucket_edges(reader)) == 4
    assert bucket_edges(reader)[-1] == max(expected)


def test_data_without_sequences_has_only_a_manifest(tmp_path):
    reader = Dataset(build(tmp_path, {"a.parquet": {"x": [1, 2]}})).reader
    assert list(index_files(tmp_path)) == ["data/index/manifest.json"]
    assert len(length_histogram(reader)[0]) == len(bucket_edges(reader)) == 0


@pytest.mark.parametrize(
    ("length", "message"), [("sorce", "Did you mean 'source'"), ("note", "text, not a sequence")]
)
def test_a_wrong_length_column_is_named(tmp_path, length, message):
    with pytest.raises(Error, match=message):
        build(tmp_path, FILES, index={"length": length})


def test_another_bucket_count_reads_no_shard(tmp_path):
    build(tmp_path, FILES)
    assert index_again(tmp_path, index={"buckets": 2}) == []
    assert len(bucket_edges(Dataset(tmp_path).reader)) == 2


def test_a_cluster_writes_the_same_bytes_and_leaves_nothing(tmp_path, monkeypatch):
    before = index_files(build(tmp_path, FILES, shuffle={"shards": 3}))
    shutil.rmtree(tmp_path / ".shardmill/indexed")
    shutil.rmtree(tmp_path / "data/index")
    monkeypatch.setattr(indexing, "_BYTES_PER_JOB", 1)
    assert len(index_again(tmp_path, shuffle={"shards": 3})) == 3
    assert index_files(tmp_path) == before
    assert not list((tmp_path / "exchange").iterdir())


def test_a_damaged_index_file_is_made_again(tmp_path):
    before = index_files(build(tmp_path, FILES))
    for path in (tmp_path / "data/index").rglob("*.bin"):  # which are links to the store's files
        path.chmod(0o644)
        path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    index_again(tmp_path)
    assert index_files(tmp_path) == before


@pytest.mark.parametrize("place", [3, 20, 24, 24 + 32_768, 24 + 69_999, -1])
def test_damaged_lengths_are_read_around_or_refused(tmp_path, place):
    build(tmp_path, {"a.parquet": {"ids": [[1] * (row % 5) for row in range(70_000)]}})
    stored = list(map(len, Dataset(tmp_path).to_arrow()["ids"].to_pylist()))
    path = tmp_path / "data/index/train/0/lengths-0.bin"
    content = bytearray(path.read_bytes())
    content[place] ^= 2
    path.unlink()
    path.write_bytes(content)
    assert Lengths(Dataset(tmp_path).reader, 0, "ids")[np.arange(70_000)].tolist() == stored
    shutil.rmtree(tmp_path / ".shardmill/store")
    with pytest.raises(Error, match="lengths-0.bin is corrupt"):
        Lengths(Dataset(tmp_path).reader, 0, "ids")[np.arange(70_000)]


@pytest.mark.parametrize("place", [24, 24 + 69_999, -1])
def test_lengths_that_were_damaged_before_their_md5_was_taken_are_refused(tmp_path, place):
    build(tmp_path, {"a.parquet": {"ids": [[1] * (row % 5) for row in range(70_000)]}})
    path = tmp_path / "data/index/train/0/lengths-0.bin"
    content = bytearray(sound := path.read_bytes())
    content[place] ^= 2
    manifest = tmp_path / "data/index/manifest.json"
    md5s = (hashlib.md5(version).hexdigest() for version in (sound, content))
    manifest.write_text(manifest.read_text().replace(*md5s))
    path.unlink()
    path.write_bytes(content)
    with pytest.raises(Error, match="lengths-0.bin is damaged"):
        Lengths(Dataset(tmp_path).reader, 0, "ids")[np.arange(70_000)]


def test_another_revisions_lengths_are_not_taken_for_this_ones(tmp_path):
    build(tmp_path, FILES)
    first = Dataset(tmp_path)
    stored = list(map(len, first.to_arrow()["source"].to_pylist()))
    build(tmp_path, FILES, shuffle={"seed": 1})
    assert Lengths(first.reader, 0, "source")[np.arange(200)].tolist() == stored


def test_a_damaged_shard_is_named_and_the_last_index_stays(tmp_path):
    shutil.rmtree(build(tmp_path, FILES) / ".shardmill/store")
    next(tmp_path.glob("data/index/train/*/lengths-0.bin")).unlink()
    before = index_files(tmp_path)
    data = Dataset(tmp_path)
    shard, offset = data.shards[0], int(data.reader.blocks(0)["offset"][0])
    content = bytearray(shard.read_bytes())
    content[offset + 20] ^= 1
    shard.unlink()
    shard.write_bytes(content)
    with pytest.raises(Error, match=f"{shard.name} is damaged"):
        index_again(tmp_path)
    assert index_files(tmp_path) == before


def test_shards_are_measured_in_spans_and_a_span_damaged_on_its_way_is_read_again(
    tmp_path, monkeypatch
):
    before = index_files(build(tmp_path, FILES, shuffle={"shards": 3}))
    shutil.rmtree(tmp_path / ".shardmill/indexed")
    shutil.rmtree(tmp_path / "data/index")
    read, asked = Exchange.read_bytes, []

    def damaging_the_first(exchange, key, offset=0, size=None):
        asked.append(size)
        content = read(exchange, key, offset, size)
        return content[::-1] if len(asked) == 1 else content

    monkeypatch.setattr(Exchange, "read_bytes", damaging_the_first)
    monkeypatch.setattr("shardmill.index.measure._SPAN_BYTES", 1000)
    index_again(tmp_path, shuffle={"shards": 3})
    assert index_files(tmp_path) == before
    assert max(filter(None, asked)) < Dataset(tmp_path).shards[0].stat().st_size / 2
