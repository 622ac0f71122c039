import json
import shutil
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shardmill import Error
from shardmill.compute.sorting import sort_by_key
from shardmill.formats.blocks import checksum, decode_block, decode_blocks
from shardmill.project import WORK
from tests.building import build
from tests.shards.stored import Watching, catalog, digests, rows, shuffled


def pairs(start, count):
    ids = np.arange(start, start + count)
    return {"id": ids, "y": ids * 3.5}


def awkward(start, count):
    """Columns whose buffers have padding, bitmaps and children."""
    ids = range(start, start + count)
    return {
        "id": pa.array(ids, pa.int32()),
        "flag": [None if n % 7 == 0 else n % 3 == 0 for n in ids],
        "small": pa.array([None if n % 501 == 0 else n % 100 for n in ids], pa.int8()),
        "text": [None if n % 11 == 0 else "x" * (n % 13) for n in ids],
        "tokens": pa.array([None if n % 997 == 0 else [n % 9] * (n % 5) for n in ids]),
        "x": pa.array([[n, n + 1, n + 2] for n in ids], pa.list_(pa.int16(), 3)),
        "nested": [{"a": n, "b": ["p"] * (n % 2)} if n % 4 else None for n in ids],
    }


@settings(max_examples=15)
@given(
    sizes=st.lists(st.sampled_from([0, 0, 1, 2, 37, 400]), min_size=1, max_size=5).filter(any),
    shards=st.sampled_from([None, 1, 3, 50]),
    memory=st.sampled_from(["20kB", "1GB"]),
)
def test_every_row_arrives_once_with_its_columns_together(tmp_path_factory, sizes, shards, memory):
    starts = np.cumsum([0, *sizes])
    files = {f"{n}.parquet": pairs(starts[n], size) for n, size in enumerate(sizes)}
    root = shuffled(
        tmp_path_factory.mktemp("p"), files, shuffle={"shards": shards}, runtime={"memory": memory}
    )
    assert sorted(tuple(row.values()) for row in rows(root)) == [
        (n, n * 3.5) for n in range(sum(sizes))
    ]


def test_one_row_and_more_shards_than_rows(tmp_path):
    root = shuffled(tmp_path, {"a.parquet": pairs(4, 1), "b.csv": ""}, shuffle={"shards": 8})
    assert rows(root) == [{"id": 4, "y": 14.0}]
    assert len(catalog(root).splits["train"].shards) == 1


def test_input_sorted_by_label_comes_out_uniform(tmp_path):
    files = {f"{label}.parquet": pairs(label * 5000, 5000) for label in range(10)}
    root = shuffled(tmp_path, files, shuffle={"shards": 7})
    ids = np.array([row["id"] for row in rows(root)])
    labels = ids // 5000
    by_stretch = [np.bincount(part, minlength=10) for part in np.split(labels, 100)]
    assert 0.001 < stats.chi2_contingency(by_stretch).pvalue < 0.999
    assert stats.chisquare(np.bincount(labels[:-1] * 10 + labels[1:])).pvalue > 0.001
    places = np.argsort(ids)
    for lag in (1, 2, 5000):  # neighbours in a file, and the same position in two files
        assert abs(np.corrcoef(places[:-lag], places[lag:])[0, 1]) < 0.02


def test_the_order_of_a_seed_never_changes(tmp_path):
    pinned = [5, 6, 2, 7, 10, 0, 8, 4, 11, 9, 3, 1]
    root = shuffled(tmp_path, {"a.parquet": pairs(0, 6), "b.parquet": pairs(6, 6)})
    assert [row["id"] for row in rows(root)] == pinned
    assert [row["id"] for row in rows(shuffled(tmp_path, shuffle={"seed": 1}))] != pinned


@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
def test_bytes_ignore_memory_threads_and_folder(tmp_path, compression):
    lines = (json.dumps({"id": n, "late": n / 2 if n > 9400 else None}) for n in range(9000, 9500))
    files = {
        "a.parquet": awkward(0, 6000),
        "b.parquet": awkward(6000, 3000),
        "c.jsonl": "\n".join(lines),
        "d.csv": "id,text\n" + "".join(f"{n},{n}\n" for n in range(9500, 9900)),
    }
    shuffle = {"shard_size": "200kB", "compression": compression}
    runtimes = [("1GB", 1), ("400kB", 1), ("100MB", 3)]
    roots = [
        shuffled(tmp_path / m, files, shuffle=shuffle, runtime={"memory": m, "workers": w})
        for m, w in runtimes
    ]
    assert digests(roots[0]) == digests(roots[1]) == digests(roots[2])
    assert len(catalog(roots[0]).splits["train"].shards) > 1
    stored = sorted(rows(roots[1]), key=lambda row: row["id"])
    assert [{**r, "late": None} for r in pa.table(awkward(0, 9000)).to_pylist()] == stored[:9000]


def test_runs_are_merged_when_there_are_too_many_for_the_budget(tmp_path):
    files = {"a.parquet": pairs(0, 30_000)}
    root = build(tmp_path / "a", files, ["download", "checksum"], runtime={"memory": "24kB"})
    runner = Watching(root)
    runner.reshuffle()
    assert runner.jobs["merge"]
    assert digests(root) == digests(shuffled(tmp_path / "b", files))


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_blocks_are_readable_and_checkable_by_range(tmp_path, compression):
    shuffle = {"shards": 2, "compression": compression}
    root = shuffled(tmp_path, {"a.parquet": awkward(0, 3000)}, shuffle=shuffle)
    generation = catalog(root).splits["train"].generations[0]
    blocks, schema = decode_blocks((root / generation.blocks.path).read_bytes(), "blocks")
    shards = [(root / shard.path).read_bytes() for shard in generation.shards]
    ids = []
    for block in blocks:
        message = shards[block["shard"]][block["offset"] :][: block["size"]]
        assert checksum(message) == block["checksum"]
        ids += decode_block(message, schema)["id"].to_pylist()
    assert ids == [row["id"] for row in rows(root)]
    assert len(blocks) >= 32
    assert all(digests(root)[f.path[12:]] == f.md5 for f in catalog(root).files())


def test_new_files_are_all_that_is_read_and_written(tmp_path):
    root = shuffled(tmp_path, {"a.parquet": pairs(0, 5000)})
    before = digests(root)
    build(root, {"b.parquet": {**pairs(5000, 50), "more": ["x"] * 50}}, ["download", "checksum"])
    runner = Watching(root)
    assert "kept 1 unchanged" in runner.reshuffle()
    assert runner.jobs == {"scatter": 1, "gather": 1}
    del before["catalog.json"]
    assert before.items() < digests(root).items()
    grown = digests(root)
    shutil.rmtree(root / ".shardmill" / "built")
    assert digests(shuffled(root)) == grown


def test_finished_pieces_are_not_done_again_after_a_crash(tmp_path):
    def crash(verb):
        if verb == "gather":
            raise KeyboardInterrupt

    root = build(tmp_path, {"a.parquet": pairs(0, 500)}, ["download", "checksum"])
    with pytest.raises(KeyboardInterrupt):
        Watching(root, crash).reshuffle()
    assert not (root / "data" / "shards").exists()
    for path in (root / "data" / "downloads").rglob("*.parquet"):
        path.unlink()
        path.write_bytes(b"reading this again would fail")
    Watching(root).reshuffle()
    assert len(rows(root)) == 500
    assert not list((root / WORK).rglob("spill*"))


@pytest.mark.parametrize("place", [0, 9, 200, -1])
def test_a_flipped_byte_in_the_spill_is_written_again(tmp_path, place):
    def flip(verb):
        if verb == "gather" and not runner.jobs["gather"]:
            spill = next((root / WORK).rglob("spill-0-1"))
            content = bytearray(spill.read_bytes())
            content[place] ^= 1
            spill.write_bytes(content)

    files = {"a.parquet": pairs(0, 500)}
    root = build(tmp_path / "a", files, ["download", "checksum"])
    runner = Watching(root, flip)
    runner.reshuffle()
    assert digests(root) == digests(shuffled(tmp_path / "b", files))


def test_a_changed_shard_in_the_working_store_is_built_again(tmp_path):
    root = shuffled(tmp_path, {"a.parquet": pairs(0, 500)})
    before = digests(root)
    path = next((root / "data" / "shards").rglob("*.arrow"))  # a link to the store's file
    path.chmod(0o644)
    with path.open("r+b") as shard:
        shard.write(b"X")
    assert digests(shuffled(root)) == before


def test_small_files_share_a_job(tmp_path):
    files = {f"{n}.csv": f"id\n{n}\n" for n in range(300)}
    runner = Watching(build(tmp_path, files, ["download", "checksum"]))
    runner.reshuffle()
    assert runner.jobs == {"scatter": 1, "gather": 1}
    assert sorted(row["id"] for row in rows(tmp_path)) == list(range(300))


def test_too_little_disk_is_refused_before_any_work(tmp_path, monkeypatch):
    runner = Watching(build(tmp_path, {"a.parquet": pairs(0, 500)}, ["download", "checksum"]))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100))
    with pytest.raises(Error, match="the shuffle needs about .* only 100 B is free"):
        runner.reshuffle()
    assert not runner.jobs


@given(st.lists(st.integers(0, 40) | st.integers(0, 2**64 - 1), max_size=60), st.randoms())
def test_equal_and_nearly_equal_keys_sort_exactly(keys, random):
    origins = random.sample(range(len(keys)), len(keys))
    order = sort_by_key(np.array(keys, np.uint64), np.array(origins, np.uint64))
    assert order.tolist() == sorted(range(len(keys)), key=lambda n: (keys[n], origins[n]))
