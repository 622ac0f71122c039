"""A project with packs, through Git, DVC and a remote."""

import shutil

import pytest

from shardmill import Error
from shardmill.content.tier import Tier
from shardmill.maintenance.garbage import find_garbage
from shardmill.maintenance.pull import pull
from shardmill.maintenance.verification import Verifier
from shardmill.project import Project
from shardmill.publishing.preview import preview
from shardmill.publishing.refresh import Request
from shardmill.revisions.resolve import open_repository
from tests.building import write_raw
from tests.packing import never_pack, notes, pack_names, small_packs, unpacked  # noqa: F401
from tests.projects import git, make_project, publish, run, set_params, texts
from tests.revisions.files import flip
from tests.team.copies import catch_up, clone, hand_in, raw_files, share

pytestmark = pytest.mark.slow

FILES = notes(range(40))
TEXT = {"text": {"type": "text", "tokenizer": "bytes"}}


def new_project(folder, columns=TEXT):
    root = make_project(folder / "first", remote=folder / "remote", columns=columns)
    (root / "raw/a.csv").unlink()
    write_raw(root, FILES)
    return root


def on_remote(root):
    return {p.parent.name + p.name: p for p in root.parent.glob("remote/files/md5/*/*")}


def lines_of(files):
    return sorted(content.decode().strip() for content in files.values())


def is_sound(root, *revs):
    return Verifier(open_repository(root), revs).check_remote(repair=False).is_sound


def test_old_revisions_stay_whole_and_copies_follow_each_other(tmp_path, monkeypatch):
    first = new_project(tmp_path)
    with monkeypatch.context() as patch:
        never_pack(patch)
        publish(first)
    head = git(share(first), "rev-parse", "HEAD")
    assert not publish(first).published and git(first, "rev-parse", "HEAD") == head

    write_raw(first, added := notes([40]))
    assert preview(Project(first), Request()).changes.rewrite_bytes == len(added["1/040.txt"])
    hand_in(first)
    assert "up to date" in run(first, "dvc", "status").stdout
    assert pack_names(first) <= on_remote(first).keys() and is_sound(first, "data-v1", "data-v2")

    second = clone(first)
    assert len(pull(Project(second)).added) == 41 and raw_files(second) == raw_files(first)
    write_raw(second, edit := {"0/000.txt": b"Edited.\n"})
    before = on_remote(first).keys()
    hand_in(second)
    assert len(pack_names(second) - before) == 1
    assert catch_up(first).updated == ["raw/0/000.txt"]
    assert sorted(texts(first, "data-v3")) == lines_of(FILES | added | edit)

    old = clone(first, "old")
    git(old, "checkout", "-q", "data-v1")
    assert len(pull(Project(old)).added) == 40

    find_garbage(open_repository(second), keep=1, remote=True).remove()
    assert is_sound(second, "data-v3") and len(on_remote(second)) < 30
    assert {p.name for p in second.glob(".shardmill/store/packs/*")} <= pack_names(second)
    third = clone(first, "third")
    run(third, "dvc", "pull")
    assert unpacked(third) == FILES | added | edit


def test_remote_only_makes_the_same_packs_and_needs_no_sources_here(tmp_path, monkeypatch):
    monkeypatch.setattr(Tier, "has_room", lambda *_: False)
    first = new_project(tmp_path)
    publish(first, remote_only=True)
    assert len(on_remote(first)) < 25

    second = clone(share(first))
    write_raw(second, added := notes([40]))
    publish(second, remote_only=True, compact=True)  # which puts the new file among the old ones
    assert sorted(texts(second)) == lines_of(FILES | added) and len(on_remote(second)) < 45

    kept = new_project(tmp_path / "kept")
    write_raw(kept, added)
    publish(kept)
    assert (kept / "sources.lock").read_bytes() == (second / "sources.lock").read_bytes()

    monkeypatch.setattr("shardmill.storage.retry.RETRY_DELAYS_SECONDS", ())
    flip(on_remote(second)[min(pack_names(kept))])
    set_params(second, shuffle={"seed": 5})
    with pytest.raises(Error, match=r"\.txt does not match its pin.*verify --remote --repair"):
        publish(second, remote_only=True)


def test_packs_are_withheld_with_a_dropped_column(tmp_path):
    root = new_project(tmp_path, TEXT | {"label": {"drop": True}})
    set_params(root, sources={"train": [{"url": "raw", "options": {"unit": "file"}}]})
    publish(root)
    assert pack_names(root) and pack_names(root).isdisjoint(on_remote(root))
    shutil.rmtree(root / "raw/0")
    assert len(pull(Project(root)).added) == 14
