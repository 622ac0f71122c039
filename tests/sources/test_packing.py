"""The download and checksum stages on entries of many files."""

import json
import os
import pickle

import pytest

from shardmill import Error
from shardmill.content.store import store_of
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from shardmill.sources import packing
from shardmill.sources.fetching.fetcher import Fetcher
from shardmill.sources.keeping.local_copies import LocalCopies
from shardmill.sources.pins import pack_plan
from tests.packing import LARGE, never_pack, notes, pack_names, small_packs, unpacked  # noqa: F401
from tests.sources.sites import Site, flip_a_byte, noise, sha256

FILES = notes(range(40))


def stored(site):
    return store_of(site.project).addresses()


def calls_of(monkeypatch, owner, method):
    """The names of the files that a method is called with from now on."""
    names, original = [], getattr(owner, method)

    def noting(self, file, *others):
        names.append(file.name)
        return original(self, file, *others)

    monkeypatch.setattr(owner, method, noting)
    return names


def test_an_entry_is_packed_from_its_thousandth_file_on(site, monkeypatch):
    monkeypatch.undo()
    files = notes(range(999))
    assert len(site.use("raw").write(files).download()) == 999
    assert site.lock_bytes.startswith(b'{"format_version": 1')
    assert len(site.write(notes([999])).download()) == len(stored(site)) - 999 < 8
    assert site.lock_bytes.startswith(b'{"format_version": 3')
    assert unpacked(site.root) == notes(range(1000))


def test_large_files_and_small_entries_lie_by_name(site):
    many = FILES | {"large.bin": noise(LARGE), "empty.txt": b"", "twin.txt": FILES["0/000.txt"]}
    site.write({f"many/{name}": content for name, content in many.items()} | {"few/a.txt": b"a"})
    found = site.use("raw/many", "raw/few").download()
    assert {name for name in found if "packs" not in name} == {"train/large.bin", "train/a.txt"}
    assert unpacked(site.root) == many | {"a.txt": b"a"}
    assert len(stored(site)) == len(found) < 15 and not site.litter()


def test_a_change_reads_and_writes_only_its_own_pack(site, monkeypatch):
    site.use("raw").write(FILES).download()
    os.sync()
    site.look_again()  # by now the files' times have settled
    lock, first, read = (
        site.lock_bytes,
        pack_names(site.root),
        calls_of(monkeypatch, LocalCopies, "read"),
    )
    assert not site.look_again().moved and (site.lock_bytes, read) == (lock, [])

    site.write(notes([40, 41])).download()
    assert first < (second := pack_names(site.root)) and set(read) == set(notes([40, 41]))
    edit = {"1/001.txt": b"Edited.\n"}
    assert site.write(edit).look_again(dry_run=True).changed == ["train/1/001.txt"]
    site.download()
    assert len(second - pack_names(site.root)) == 1
    (site.root / "raw/2/002.txt").unlink()
    assert b"note 2." not in b"".join(site.download().values())
    assert unpacked(site.root) == notes({*range(42)} - {2}) | edit


def test_packs_do_not_depend_on_how_the_lock_came_about(site):
    site.use("raw").write(notes(range(20)) | {"0/000.txt": b"Wrong.\n"}).download()
    site.write(FILES).download()
    site.look_again(compact=True)
    at_once = Site(site.root.parent / "other").use("raw").write(FILES)
    assert site.download() == at_once.download() and site.lock_bytes == at_once.lock_bytes


@pytest.mark.parametrize("is_forced", [False, True])
def test_files_that_are_pinned_loose_stay_so_until_they_change(site, monkeypatch, is_forced):
    with monkeypatch.context() as patch:
        never_pack(patch)
        before, lock = site.use("raw").write(FILES).download(), site.lock_bytes
    assert not site.look_again().moved and (site.download(), site.lock_bytes) == (before, lock)
    added = {} if is_forced else notes([40])
    site.write(added).look_again(force=is_forced)
    assert len(site.download()) == len(pack_names(site.root))
    assert unpacked(site.root) == FILES | added


def test_a_damaged_pack_is_named_and_then_made_again(site):
    site.use("raw").write(FILES).download()
    flip_a_byte(site.root / "data/downloads/.packs" / min(pack_names(site.root)))
    with pytest.raises(
        Error, match=r"train/\d/\d+.txt in data/downloads/.packs/\w+ does not match"
    ):
        site.run("checksum")
    site.download()
    assert unpacked(site.root) == FILES


def test_each_packed_file_is_held_against_its_own_digests(site):
    site.write(FILES).use({"url": "raw", "checksum": {"1/004.txt": sha256(b"other")}})
    with pytest.raises(Error, match="train/1/004.txt in .* its checksum in params.yaml"):
        site.download()
    site.use("raw").download()
    lock = site.lock_bytes.decode().replace(sha256(FILES["1/007.txt"]), sha256(b"other"))
    (site.root / "sources.lock").write_text(
        lock.replace(site.pins["train/1/007.txt"].md5, "0" * 32)
    )
    with pytest.raises(Error, match="train/1/007.txt in .* does not match sources.lock"):
        site.run("checksum")


def test_a_lock_whose_packs_do_not_fit_is_refused(site):
    site.use("raw").write(FILES).download()
    lock = json.loads(site.lock_bytes)
    lock["splits"]["train"][0]["files"].pop()
    (site.root / "sources.lock").write_text(json.dumps(lock))
    with pytest.raises(Error, match="sources.lock is damaged .*packs do not add up"):
        site.download()


def test_a_pointer_among_small_files_is_refused(site):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
    with pytest.raises(Error, match="raw/1/x.txt is a Git LFS pointer"):
        site.use("raw").write(FILES | {"1/x.txt": pointer}).download()
    assert not site.litter()


@pytest.fixture
def put(s3, site):
    from moto.s3.models import s3_backends

    def put(files):
        for name, content in files.items():
            s3_backends["123456789012"]["aws"].put_object(s3[1], f"in/{name}", content)

    site.use(f"s3://{s3[1]}/in/")
    return put


def test_objects_of_a_bucket_are_downloaded_once_whatever_happens_to_packs(site, put, monkeypatch):
    monkeypatch.setattr(packing, "_MOST_LOOSE_BYTES", 100)
    put(files := notes(range(20)))
    fetched = calls_of(monkeypatch, Fetcher, "download")
    site.look_again()
    (site.root / "sources.lock").unlink()  # as after a refresh that a gate stopped
    site.download()
    assert stored(site) == pack_names(site.root) and unpacked(site.root) == files

    put(edit := {"1/001.txt": b"Edited.\n"})
    assert site.look_again().changed == ["train/1/001.txt"]
    monkeypatch.setattr(pack_plan, "LEAST_FILES", 21)
    assert site.download() == {f"train/{name}": data for name, data in (files | edit).items()}
    assert sorted(fetched) == sorted([*files, *edit])


def test_a_cluster_downloads_what_is_to_be_packed(site, put, tmp_path):
    class Cluster(ThreadRunner):
        def map(self, verb, step, jobs, workers):
            return super().map(verb, *pickle.loads(pickle.dumps((step, jobs))), workers)

    put(files := notes(range(12)))
    site.download(Cluster(Exchange.in_folder(tmp_path / "exchange", is_local=False)))
    assert stored(site) == pack_names(site.root) and unpacked(site.root) == files
