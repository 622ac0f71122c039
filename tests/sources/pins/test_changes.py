import json
import math
import random
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.sources.pins.generations import assign
from tests.sources.sites import noise, sha256


@pytest.mark.parametrize(
    "behaviour",
    [{}, {"etag": "weak"}, {"etag": False, "modified": 1e9}, {"head": False, "ranges": False}],
    ids=str,
)
def test_an_unchanged_source_costs_no_body(site, server, behaviour):
    site.use(server.put("a.csv", "aaa", **behaviour)).download()
    lock = site.lock_bytes
    server.requests.clear()
    assert site.look_again().describe() == "No source has changed."
    assert server.requests and server.sent == 0
    assert site.lock_bytes == lock


@pytest.mark.parametrize(
    "behaviour", [{}, {"etag": False}, {"etag": False, "modified": time.time() + 3600}]
)
def test_a_change_that_keeps_the_size_is_taken(site, server, behaviour):
    site.use(server.put("a.csv", "old", **behaviour)).download()
    server.put("a.csv", "new", **behaviour)
    assert site.look_again().changed == ["train/a.csv"]
    lock = site.lock_bytes
    server.requests.clear()
    assert site.download() == {"train/a.csv": b"new"}
    assert site.lock_bytes == lock and not server.requests


def test_a_touched_file_is_fetched_once_and_leaves_the_lock_alone(site, server):
    site.use(server.put("a.csv", "aaa")).download()
    lock = site.lock_bytes
    server.put("a.csv", "aaa", etag="weak")
    assert [site.look_again().download_bytes for _ in range(2)] == [3, 0]
    assert site.lock_bytes == lock


def test_a_clean_clone_knows_from_the_lock_that_nothing_changed(site, server):
    site.use(server.put("a.csv", "aaa")).download()
    site.lose(".shardmill")
    assert site.look_again().download_bytes == 0


def test_force_downloads_everything_again(site, server):
    site.use(server.put("a.csv", "old", etag=False, modified=1e9)).download()
    server.put("a.csv", "new", etag=False, modified=1e9)
    assert not site.look_again().changed
    assert site.look_again(force=True).changed == ["train/a.csv"]


def test_a_source_that_is_down_fails_the_refresh_and_keeps_the_lock(site, server):
    site.use(server.put("a.csv", "aaa")).download()
    lock = site.lock_bytes
    server.files.clear()
    with pytest.raises(Error, match=r"sources.train\[0\]: .*404"):
        site.look_again()
    assert site.lock_bytes == lock


def test_a_dry_run_foresees_the_refresh_and_writes_nothing(site, server):
    site.write({"a.csv": "a" * 1000, "b.csv": "b" * 100})
    site.use("raw", server.put("r.csv", "r" * 10)).download()
    site.write({"c.csv": "c" * 5}).download()
    site.write({"d.csv": "dd"})
    (site.root / "raw/b.csv").unlink()
    server.put("r.csv", "R" * 20)
    before = site.tree()
    server.requests.clear()
    foreseen = site.look_again(dry_run=True)
    assert site.tree() == before and server.sent == 0
    assert foreseen == site.look_again()
    assert json.loads(json.dumps(foreseen.to_json())) == {
        "added": ["train/d.csv"],
        "changed": ["train/r.csv"],
        "removed": ["train/b.csv"],
        "unchecked": [],
        "empty_entries": [],
        "only_grew": [],
        "parents": [],
        "merged": 0,
        "download_bytes": 20,
        "rewrite_bytes": 1022,
        "disk_bytes": 2066,
    }
    assert "costs a rewrite of its whole generation" in foreseen.describe()
    assert "of disk, or more if they are compressed" in foreseen.describe()
    assert site.generations == {
        "train/a.csv": 0,
        "train/r.csv": 0,
        "train/c.csv": 1,
        "train/d.csv": 2,
    }


def test_a_dry_run_knows_the_size_of_a_new_file_with_a_checksum(site, server):
    site.use({"url": server.put("a.csv", "aaa"), "checksum": sha256(b"aaa")})
    assert site.look_again(dry_run=True).download_bytes == 3
    assert list(site.tree()) == ["params.yaml"]


def test_a_dry_run_admits_what_it_cannot_know(site, server):
    site.use(server.put("a.csv", "aaa", etag=False)).download()
    changes = site.look_again(dry_run=True)
    assert (changes.changed, changes.unchecked) == ([], ["train/a.csv"])


def test_an_entry_that_lost_its_files_is_reported(site):
    site.write({"a.csv": "a", "b.txt": "b"}).use("raw/*.csv", "raw/*.txt").download()
    (site.root / "raw/b.txt").unlink()
    assert site.look_again().empty_entries == ["train: raw/*.txt"]
    assert site.download() == {"train/a.csv": b"a"}


def test_a_clone_without_its_local_files_keeps_the_lock(site):
    site.write({"a.csv": "a"}).download()
    (site.root / "raw/a.csv").unlink()
    with pytest.raises(Error, match="sources.train has no files"):
        site.download()
    assert list(site.pins) == ["train/a.csv"]


def test_only_a_refresh_compacts_and_small_additions_leave_the_large_generation(site):
    site.write({"base.bin": noise(10_000)}).download()
    for day in range(5):
        site.write({f"{day}.bin": noise(100, day)}).download()
    assert len(set(site.generations.values())) == 6
    changes = site.look_again()
    assert (changes.merged, changes.rewrite_bytes) == (4, 500)
    assert Counter(site.generations.values()) == {0: 1, 1: 5}
    verified = (site.root / "data/verified.json").read_bytes()
    site.download()
    assert Counter(site.generations.values()) == {0: 1, 1: 5}
    assert (site.root / "data/verified.json").read_bytes() != verified
    assert site.look_again(compact=True).rewrite_bytes == 10_500
    assert set(site.generations.values()) == {0}


@pytest.mark.slow
def test_a_year_of_daily_refreshes_leaves_few_generations_and_rewrites_little(site):
    site.write({"base.bin": noise(10_000)}).download()
    rewritten, counts = 0, []
    for day in range(365):
        changes = site.write({f"{day:03}.bin": noise(100, day)}).look_again()
        assert changes.added == [f"train/{day:03}.bin"]
        assert day > 100 or changes.rewrite_bytes < 10_000
        rewritten += changes.rewrite_bytes
        counts.append(len(set(site.generations.values())))
    assert max(counts) <= 12
    assert rewritten <= 365 * 100 * math.log(365, 3)


@pytest.mark.parametrize(
    "size_on",
    [
        lambda day: 1000,
        lambda day: 1000 + 50 * day,
        lambda day: 20_000 - 50 * day,
        lambda day: int(random.Random(day).lognormvariate(8, 2)) + 1,
    ],
)
def test_count_and_rewriting_are_logarithmic_whatever_the_sizes(size_on):
    sizes, generations, writes = {}, {}, Counter()
    for day in range(365):
        sizes[day] = size_on(day)
        before, generations = generations, assign(sizes, generations, "automatic")
        touched = {g for name, g in generations.items() if before.get(name) != g}
        writes.update(name for name, g in generations.items() if g in touched)
        spread = sum(sizes.values()) / min(sizes.values())
        assert len(set(generations.values())) <= 3 + math.log(spread, 1.5)
    assert all(n <= 1 + math.log(sum(sizes.values()) / sizes[day], 3) for day, n in writes.items())


@given(
    st.dictionaries(st.integers(0, 30), st.integers(0, 10**9)),
    st.dictionaries(st.integers(0, 30), st.integers(0, 9)),
)
def test_generations_are_never_split_and_a_second_look_changes_nothing(sizes, before):
    after = assign(sizes, before, "automatic")
    assert after.keys() == sizes.keys()
    assert len({(before.get(name), g) for name, g in after.items()}) == len(
        {before.get(name) for name in after}
    )
    assert assign(sizes, after, "automatic") == assign(sizes, after, "none") == after
