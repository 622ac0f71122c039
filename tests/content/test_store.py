"""The store, and what a copy of a project writes when it has the pinned bytes already."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from shardmill import Error
from shardmill.content import store as storing
from shardmill.content.store import Store
from tests.projects import git, make_project, publish, run, texts, write_rows
from tests.sources.sites import Site, flip_a_byte, sha256

# The two blocks of Wang and Yu (2004), which differ and have one MD5.
COLLIDING = bytes.fromhex(
    "d131dd02c5e6eec4693d9a0698aff95c2fcab58712467eab4004583eb8fb7f89"
    "55ad340609f4b30283e488832571415a085125e8f7cdc99fd91dbdf280373c5b"
    "d8823e3156348f5bae6dacd436c919c6dd53e2b487da03fd02396306d248cda0"
    "e99f33420f577ee8ce54b67080a80d1ec69821bcb6a8839396f9652b6ff72a70"
)


def md5(content):
    return hashlib.md5(content).hexdigest()


def test_a_write_is_noticed_on_a_disk_that_keeps_whole_seconds(tmp_path):
    seeds = (str(number).encode() for number in range(10**5))
    content = next(seed for seed in seeds if int(md5(seed)[:8], 16) % 1000 == 0)
    (tmp_path / "file").write_bytes(content)
    store = Store(tmp_path)
    path = Path(store.path(store.take(tmp_path / "file").md5))
    assert path.stat().st_mtime_ns % 10**6
    flip_a_byte(path)
    os.utime(path, (1e9, 1e9))
    assert not store.has(md5(content))


def test_a_pin_names_its_file_in_the_store(tmp_path):
    site = Site(tmp_path).write({"a.csv": "aaa"})
    site.download()
    [pin] = json.loads(site.lock_bytes)["splits"]["train"][0]["files"]
    assert (pin["digest"], pin["md5"]) == (sha256(b"aaa"), md5(b"aaa"))
    stored = tmp_path / ".shardmill/store/files/md5" / pin["md5"][:2] / pin["md5"][2:]
    assert stored.samefile(tmp_path / "data/downloads/train/a.csv")


def test_two_sources_with_one_md5_are_refused(tmp_path):
    twin = bytearray(COLLIDING)
    for place in (19, 45, 59, 83, 109, 123):
        twin[place] ^= 0x80
    assert md5(twin) == md5(COLLIDING)
    site = Site(tmp_path).write({"a.bin": COLLIDING, "b.bin": bytes(twin)})
    with pytest.raises(Error, match=r"a\.bin and train/b\.bin differ, but have the same MD5"):
        site.download()


@pytest.mark.parametrize("remote_only", [False, True])
def test_a_clone_that_has_the_pinned_bytes_copies_only_what_is_new(
    tmp_path, monkeypatch, remote_only
):
    first = make_project(tmp_path / "first", remote=tmp_path / "remote")
    publish(first)
    git(tmp_path, "clone", "-q", "first", clone := tmp_path / "clone")
    shutil.copy(first / "raw/a.csv", clone / "raw")
    if not remote_only:
        shutil.copytree(tmp_path / "remote/files", clone / ".dvc/cache/files")  # as `dvc fetch`
    write_rows(clone / "raw/b.csv", range(200, 210))
    copied, copy = [], storing._copy
    monkeypatch.setattr(storing, "_copy", lambda *args: copied.append(args[0]) or copy(*args))

    outcome = publish(clone, remote_only=remote_only)

    assert (outcome.rows, copied) == ({"train": 210}, [str(clone / "raw/b.csv")])
    if not remote_only:
        files = [p for f in ("data", ".dvc/cache/files") for p in (clone / f).rglob("*.arrow")]
        for path in (*files, clone / "data/downloads/train/a.csv"):
            address = md5(path.read_bytes())
            assert path.samefile(clone / ".dvc/cache/files/md5" / address[:2] / address[2:])


def test_a_cache_on_another_disk_gets_whole_copies(tmp_path, monkeypatch):
    root, cache, link = make_project(tmp_path / "project"), tmp_path / "cache", os.link
    (root / ".dvc/config.local").write_text(f"[cache]\ndir = {cache}\n")

    def link_within_a_disk(source, target):
        if Path(source).is_relative_to(cache) != Path(target).is_relative_to(cache):
            raise OSError("Invalid cross-device link")
        link(source, target)

    monkeypatch.setattr(os, "link", link_within_a_disk)
    publish(root)
    shutil.rmtree(root / ".shardmill")
    shutil.rmtree(root / "data/shards")

    assert "kept 1 unchanged" in publish(root).stages["reshuffle"].describe()
    assert json.loads(run(root, "dvc", "status", "--json").stdout) == {}
    assert len(texts(root, "data-v1")) == 200
