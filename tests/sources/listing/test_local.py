import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from shardmill.base.errors import Error
from shardmill.content import store
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from shardmill.sources.listing.placement import local_paths, locked_entries
from tests.sources.sites import Site, flip_a_byte, sha256


@pytest.fixture
def copied(monkeypatch):
    """The names of the files read into the store. Set `.after` to act after each."""

    class Copied(list):
        after = None

    names, take = Copied(), store.Store.take

    def counting(self, path, *args, **kwargs):
        names.append(os.path.basename(path))
        hasher = take(self, path, *args, **kwargs)
        if names.after:
            names.after()
        return hasher

    monkeypatch.setattr(store.Store, "take", counting)
    return names


def test_a_folder_gives_its_files_without_hidden_ones(site):
    site.write({"a.csv": "a", "sub/b.csv": "b", ".gitkeep": "", "__MACOSX/c": "", "a.csv.dvc": ""})
    assert site.download() == {"train/a.csv": b"a", "train/sub/b.csv": b"b"}


@pytest.mark.parametrize(
    ("url", "names"),
    [
        ("raw/a.csv", ["a.csv"]),
        ("./raw/sub/", ["b.csv", "c.txt"]),
        ("raw/*.csv", ["a.csv", "d[1].csv"]),
        ("raw/**/*.csv", ["a.csv", "d[1].csv", "sub/b.csv"]),
        ("raw/s*", ["sub/b.csv", "sub/c.txt"]),
        ("raw/**", ["a.csv", "d[1].csv", "sub/b.csv", "sub/c.txt"]),
        ("raw/d[1].csv", ["d[1].csv"]),
        ("file://{root}/raw/a.csv", ["a.csv"]),
    ],
)
def test_names_are_paths_below_the_entry(site, url, names):
    site.write({"a.csv": "a", "sub/b.csv": "b", "sub/c.txt": "c", "d[1].csv": "d"})
    assert sorted(site.use(url.format(root=site.root)).download()) == [f"train/{n}" for n in names]


def test_the_lock_is_an_inventory_with_a_line_for_each_file(site):
    site.write({"a.csv": "one", "b.csv": "two"}).download()
    (line,) = [line for line in site.lock_bytes.decode().splitlines() if "a.csv" in line]
    assert json.loads(line.rstrip(",")) == {
        "name": "a.csv",
        "address": "raw/a.csv",
        "size": 3,
        "digest": sha256(b"one"),
        "md5": hashlib.md5(b"one").hexdigest(),
        "generation": 0,
        "pinned": time.strftime("%Y-%m-%d", time.gmtime()),
    }


def test_the_date_follows_the_content_and_stays_out_of_verified(site):
    site.write({"a.csv": "one", "b.csv": "two"}).download()
    verified, today = (
        (site.root / "data/verified.json").read_bytes(),
        site.pins["train/a.csv"].pinned,
    )
    (site.root / "sources.lock").write_bytes(site.lock_bytes.replace(today.encode(), b"2020-02-02"))
    site.download()
    assert (site.root / "data/verified.json").read_bytes() == verified
    site.write({"b.csv": "new"}).download()
    assert [pin.pinned for pin in site.pins.values()] == ["2020-02-02", today]
    assert (site.root / "data/verified.json").read_bytes() != verified


def test_two_project_folders_get_the_same_lock(tmp_path):
    sites = [Site(tmp_path / name).write({"a.csv": "a", "b/c.csv": "c"}) for name in ("x", "y/z")]
    assert sites[0].download() == sites[1].download()
    assert sites[0].lock_bytes == sites[1].lock_bytes


def test_a_users_file_is_copied_and_never_linked(site):
    site.write({"a.csv": "a"}).download()
    status = (site.root / "raw/a.csv").stat()
    assert status.st_nlink == 1 and status.st_mode & 0o200


def test_only_changed_files_are_read_again_even_with_size_and_time_restored(site, copied):
    site.write({"a.csv": "aaa", "b.csv": "bbb"})
    time.sleep(0.05)
    site.download()
    copied.clear()
    site.lose("data")
    path = site.root / "raw/b.csv"
    before = path.stat()
    path.write_text("ccc")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.download()["train/b.csv"] == b"ccc"
    assert copied == ["b.csv"]


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_many_small_files_share_a_few_jobs(site, count):
    for number in range(count):
        with open(f"{site.root}/raw/{number}.txt", "w") as file:
            file.write(str(number))
    counts = []

    class Counting(ThreadRunner):
        def map(self, verb, step, jobs, workers):
            counts.append(len(jobs))
            return super().map(verb, step, jobs, workers)

    runner = Counting(Exchange.in_folder(site.root / "work"))
    assert f"{count:,} files pinned" in site.run("download", runner)
    assert f"{count:,} files verified" in site.run("checksum", runner)
    assert max(counts) <= 33
    shutil.rmtree(site.root)


def test_a_file_edited_while_it_is_copied_is_copied_again(site, copied):
    edits = ["edited meanwhile"]
    copied.after = lambda: edits and site.write({"a.csv": edits.pop()})
    assert site.write({"a.csv": "first"}).download() == {"train/a.csv": b"edited meanwhile"}


def test_a_file_added_during_the_stage_is_not_missed(site, copied):
    late = ["b.csv"]
    copied.after = lambda: late and site.write({late.pop(): "b"})
    assert site.write({"a.csv": "a"}).download() == {"train/a.csv": b"a", "train/b.csv": b"b"}


def test_a_file_that_never_settles_is_named(site, copied):
    copied.after = lambda: site.write({"a.csv": "x" * (len(copied) + 1)})
    with pytest.raises(Error, match="raw/a.csv changed while it was being read"):
        site.write({"a.csv": "a"}).download()


def test_checksum_hashes_the_bytes_and_only_the_damaged_file_is_taken_again(site, copied):
    site.write({"a.csv": "aaa", "b.csv": "bbb"})
    time.sleep(0.05)
    site.download()
    path = site.root / "data/downloads/train/a.csv"
    before = path.stat()
    flip_a_byte(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as a failing disk would
    with pytest.raises(Error) as failure:
        site.run("checksum")
    for part in ("data/downloads/train/a.csv", sha256(b"aaa"), sha256(b"`aa")):
        assert part in str(failure.value)
    assert not (site.root / "data/verified.json").exists()
    copied.clear()
    assert site.download()["train/a.csv"] == b"aaa"
    assert copied == ["a.csv"]


def test_a_declared_checksum_is_held_against_a_local_file(site):
    site.write({"a.csv": "a"}).use({"url": "raw/a.csv", "checksum": sha256(b"b")})
    with pytest.raises(Error, match=f"a.csv .* expected {sha256(b'b')}, found {sha256(b'a')}"):
        site.download()
    md5 = "0CC175B9C0F1B6A831C399E269772661"
    assert site.use({"url": "raw", "checksum": {"a.csv": md5}}).download()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["raw/trian.csv"], r"train\[0\]: raw/trian.csv does not exist. Did you mean 'train.csv'"),
        (["raw/*.tsv"], r"no file matches raw/\*.tsv"),
        (["raw", "./raw/train.csv"], "its rows would come twice"),
        ([{"url": "raw", "checksum": sha256(b"")}], "one checksum cannot cover 2 files"),
        ([{"url": "raw", "checksum": {"trains.csv": sha256(b"")}}], "Did you mean 'train.csv'"),
        ([{"files": {"x": "raw/*.csv", "y": "raw/t*.csv"}}], "matches both x and y"),
    ],
)
def test_a_wrong_entry_is_explained(site, entries, message):
    with pytest.raises(Error, match=message):
        site.write({"train.csv": "a", "other.csv": "b"}).use(*entries).download()


def test_a_new_project_without_files_says_so(site):
    with pytest.raises(Error, match="sources.train has no files"):
        site.download()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda raw: os.mkfifo(raw / "pipe"), "raw/pipe is not a regular file"),
        (lambda raw: (raw / "link").symlink_to("gone"), "raw/link cannot be read"),
        (lambda raw: (raw / "two\nlines").touch(), "control character"),
        (lambda raw: (raw / os.fsdecode(b"caf\xe9")).touch(), "not UTF-8"),
    ],
)
def test_an_unusable_file_is_refused_by_name(site, make, message):
    make(site.root / "raw")
    with pytest.raises(Error, match=message):
        site.download()


def test_links_are_followed_but_not_in_circles(site, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a.csv").write_text("a")
    (site.root / "raw/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(site.root / "raw")
    assert site.download() == {"train/linked/a.csv": b"a"}


def test_clashing_names_are_set_apart_and_the_earlier_pin_keeps_its_name(site):
    site.write({"old/a.csv": "old", "new/a.csv": "new", "new/b.csv": "b"}).use("raw/old").download()
    assert site.use("raw/new", "raw/old").download() == {
        "train/a.csv": b"old",
        "train/(2)/a.csv": b"new",
        "train/(2)/b.csv": b"b",
    }
    site.use("raw/new").download()
    assert site.generations == {"train/(2)/a.csv": 1, "train/(2)/b.csv": 1}


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"x": "raw/x_*.npy", "y": "raw/y_*.npy"}, {"x_0.npy": "x", "y_0.npy": "y"}),
        ({"x": "raw/in", "y": "raw/out"}, {"x/0.npy": "x", "y/0.npy": "y"}),
    ],
)
def test_paired_files_carry_their_roles(site, files, names):
    site.write(dict.fromkeys(["x_0.npy", "y_0.npy", "in/0.npy", "out/0.npy"], "n"))
    site.use({"files": files}).download()
    (entry,) = locked_entries(site.project, site.params)
    assert {file.name: file.role for file in entry.files} == names
    assert all(Path(file.path).read_bytes() == b"n" for file in entry.files)


def test_a_source_beside_the_outs_never_takes_them_in(site):
    (site.root / "data").mkdir()
    (site.root / "data/a.csv").write_text("a")
    for url in ("data", "data/**/*.csv"):
        assert site.use(url).download() == site.download() == {"train/a.csv": b"a"}
        assert local_paths(site.project, site.params) == ["raw", "data/a.csv"]


def test_sources_outside_the_deps_are_built_with_a_warning(site, tmp_path, caplog):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.csv").write_text("b")
    (site.root / "dvc.yaml").write_text("stages: {download: {deps: [raw]}}")
    site.write({"sub/a.csv": "a"}).use("raw/sub", "../more/*.csv")
    assert len(site.download()) == 2
    assert local_paths(site.project, site.params) == ["raw", "../more"]
    assert "will not notice changes in ../more." in caplog.text


def test_checksum_before_download_says_what_to_run(site):
    with pytest.raises(Error, match="not in sources.lock. Run the download stage"):
        site.run("checksum")
