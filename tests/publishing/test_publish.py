import errno
import hashlib
import itertools
import os
import shutil
import sqlite3
from contextlib import nullcontext
from pathlib import Path

import pytest
from dvc.utils.serialize import _yaml
from dvc_data.hashfile.cache import Cache
from dvc_objects.fs import system

from shardmill import Error
from shardmill.project import Project
from shardmill.publishing.custody import Custody
from shardmill.publishing.git_remote import GitRemote
from shardmill.publishing.publish import commit_and_tag
from shardmill.sources.keeping.tracked import tracked_among
from tests.projects import (
    git,
    make_project,
    publish,
    records,
    run,
    set_params,
    tags,
    texts,
    write_rows,
)
from tests.team.copies import add_raw_to_dvc


def change_build(root, mark):
    """Stands in for a build: tagging looks only at the index's address in dvc.lock."""
    head, found, tail = (root / "dvc.lock").read_text().partition("path: data/index\n")
    address = tail.split("md5: ")[1].split(".dir")[0]
    (root / "dvc.lock").write_text(head + found + tail.replace(address, mark * 32, 1))


def tag(root, push=False):
    project = Project(root)
    return commit_and_tag(
        project,
        Custody(project, offline=False),
        "A test.",
        GitRemote.find(project) if push else None,
        {},
    )


@pytest.fixture
def other(root, tmp_path):
    """Another machine's clone. The two share the Git remote ../hub."""
    git(tmp_path, "clone", "-q", "--bare", root, "hub")
    git(root, "remote", "add", "origin", tmp_path / "hub")
    git(tmp_path, "clone", "-q", "hub", "other")
    (tmp_path / "other/.shardmill").mkdir()
    return tmp_path / "other"


def test_the_users_staged_and_dirty_work_is_spared(root):
    for name in ("staged.py", "dirty.py"):
        (root / name).write_text("one")
    git(root, "add", "dirty.py")
    git(root, "commit", "-qm", "Mine")
    (root / "dirty.py").write_text("two")
    git(root, "add", "staged.py")
    before = git(root, "status", "--porcelain")
    change_build(root, "a")

    assert tag(root) == "data-v2"

    assert git(root, "status", "--porcelain") == before
    assert git(root, "show", "--format=", "--name-only", "data-v2") == "dvc.lock"


def test_no_git_identity_is_needed(root, monkeypatch):
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    git(root, "config", "user.useConfigOnly", "true")
    change_build(root, "a")

    assert git(root, "log", "-1", "--format=%an", tag(root)) == "shardmill"


def test_a_commit_that_was_never_tagged_is_tagged_without_another(root):
    change_build(root, "a")
    tag(root)
    git(root, "tag", "-d", "data-v2")
    head = git(root, "rev-parse", "HEAD")

    assert tag(root) == "data-v2"
    assert git(root, "rev-parse", "HEAD") == git(root, "rev-parse", "data-v2") == head


def test_an_unfinished_merge_is_refused_before_any_work(root):
    (root / ".git/MERGE_HEAD").write_text(git(root, "rev-parse", "HEAD"))

    with pytest.raises(Error, match="git merge --abort"):
        publish(root)


def test_a_number_taken_by_another_machine_is_skipped(root, other, tmp_path):
    change_build(other, "a")
    change_build(root, "b")

    assert (tag(other, push=True), tag(root, push=True)) == ("data-v2", "data-v3")
    assert tags(root) == tags(tmp_path / "hub") == ["data-v1", "data-v2", "data-v3"]
    assert git(root, "rev-parse", "data-v2") == git(other, "rev-parse", "HEAD")


def test_the_same_build_from_another_machine_gets_no_second_tag(root, other):
    change_build(other, "a")
    change_build(root, "a")
    set_params(root, runtime={"workers": 1})

    assert tag(other, push=True) == tag(root, push=True) == "data-v2"


def test_an_unpushed_tag_is_pushed_later_or_renumbered_but_never_moved(root, other, tmp_path):
    change_build(root, "b")
    mine = git(root, "rev-parse", tag(root))
    shutil.rmtree(tmp_path / "remote/shardmill")  # as if the two had no DVC remote in common
    change_build(other, "a")
    tag(other)

    assert tag(other, push=True) == "data-v2"
    assert tag(root, push=True) == "data-v3"
    assert (
        git(root, "rev-parse", "data-v2") == git(tmp_path / "hub", "rev-parse", "data-v3") == mine
    )


def test_a_refresh_learns_of_other_machines_tags_and_survives_without_them(root, other, tmp_path):
    git(other, "tag", "data-v7")
    git(other, "push", "-q", "origin", "data-v7")
    set_params(root, index={"buckets": 3})

    assert publish(root, push_tag=True).tag == "data-v8"

    assert "data-v8" in tags(tmp_path / "hub")
    shutil.rmtree(tmp_path / "hub")
    assert publish(root).tag == "data-v8"
    with pytest.raises(Error, match="Git remote 'origin'"):
        publish(root, push_tag=True)


def test_pushing_the_tag_needs_a_git_remote(root):
    with pytest.raises(Error, match="git remote add"):
        publish(root, push_tag=True)


def test_a_failed_push_makes_no_commit_or_tag(root, tmp_path):
    before = records(root)
    shutil.rmtree(tmp_path / "remote")
    (tmp_path / "remote").write_text("a file where the folder was")
    set_params(root, index={"buckets": 3})

    with pytest.raises(Error, match=r"remote 'store' failed.*Not a directory"):
        publish(root)

    assert (tags(root), records(root)) == (["data-v1"], before)


@pytest.mark.parametrize("link", ["copy", "reflink"])
def test_a_rename_that_fails_within_dvc_leaves_no_temporary_file(tmp_path, monkeypatch, link):
    """In data/, DVC is only trying a kind of link, and carries on."""
    root, failed = make_project(tmp_path / "project", remote="../../remote"), []
    run(root, "dvc", "config", "--local", "cache.type", f"{link},hardlink")

    def failing_once(rename):
        def fail_or_rename(source, target, **options):
            is_there = Path(target).is_relative_to(root / "data")
            if is_there and str(source).endswith(".tmp") and not failed:
                failed.append(target)
                raise OSError(errno.EIO, "Input/output error")
            rename(source, target, **options)

        return fail_or_rename

    if link == "reflink":
        monkeypatch.setattr(system, "reflink", shutil.copyfile)
    monkeypatch.setattr(os, "replace", failing_once(os.replace))
    monkeypatch.setattr(os, "rename", failing_once(os.rename))

    assert publish(root).tag == "data-v1"
    assert failed
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_reflink_into_the_cache_gives_the_whole_object_or_none(root, monkeypatch, is_interrupted):
    def reflink(source, target):  # as on Btrfs, XFS or APFS
        if is_interrupted and "/cache/" in target:
            Path(target).touch()
            raise KeyboardInterrupt
        shutil.copyfile(source, target)

    add_raw_to_dvc(root)
    (root / "raw/.notes").write_text("no source, so only DVC stores it")
    monkeypatch.setattr(system, "reflink", reflink)
    with pytest.raises(KeyboardInterrupt) if is_interrupted else nullcontext():
        publish(root)

    for path in root.glob(".dvc/cache/files/md5/*/*"):
        assert hashlib.md5(path.read_bytes()).hexdigest() == path.parent.name + path.stem


def test_a_reader_never_finds_the_lock_or_a_dvc_file_half_written(tmp_path, monkeypatch):
    root = make_project(tmp_path / "project", remote="../../remote")
    add_raw_to_dvc(root)
    publish(root)
    write_rows(root / "raw/b.csv", range(500, 510))
    dump, files, seen = _yaml._dump, (root / "dvc.lock", root / "raw.dvc"), []

    def look_and_dump(data, stream):
        seen.append([path.read_text() for path in files])
        dump(data, stream)

    monkeypatch.setattr(_yaml, "_dump", look_and_dump)
    publish(root)

    for path, contents in zip(files, zip(*seen, strict=True), strict=True):
        assert all(contents) and path.read_text() != contents[0]


def test_a_disk_too_full_for_dvcs_database_stops_the_refresh(tmp_path, monkeypatch):
    root, tries = make_project(tmp_path / "project"), itertools.count()

    def sql_of(cache):
        def execute(statement, *values):
            if statement.startswith("BEGIN") and "hashes" in cache.directory:
                assert next(tries) < 1000, "it would never give up"
                raise sqlite3.OperationalError("disk I/O error")
            return cache._con.execute(statement, *values)

        return execute

    with monkeypatch.context() as patched, pytest.raises(Error, match="Free some space"):
        patched.setattr(Cache, "_sql", property(sql_of))
        publish(root)
    assert publish(root).tag == "data-v1"


def test_asking_what_git_tracks_leaves_its_index_alone(root):
    os.utime(root / "params.yaml", (1, 1))  # which `git diff` would record there
    before = (root / ".git/index").read_bytes()

    assert tracked_among(Project(root), ["params.yaml", "raw/a.csv"], None) == {"params.yaml"}
    assert (root / ".git/index").read_bytes() == before


def test_a_run_that_dvc_had_no_room_to_record_does_not_stop_later_refreshes(root):
    (root / ".dvc/cache/runs/ab" / ("ab" * 32)).mkdir(parents=True)
    for name in ("dvc.lock", "data/verified.json"):
        (root / name).unlink()

    assert publish(root).tag == "data-v1"
    assert all(any(folder.iterdir()) for folder in root.glob(".dvc/cache/runs/*/*"))


def test_plain_dvc_gets_pulls_and_rebuilds_the_same_bytes_in_a_clean_clone(root, tmp_path):
    git(tmp_path, "clone", "-q", root, "clone")
    clone = tmp_path / "clone"

    run(tmp_path, "dvc", "get", clone, "data/shards", "--rev", "data-v1", "-o", "got/data/shards")
    run(clone, "dvc", "pull", "download")
    run(clone, "dvc", "repro", "--force", "--downstream", "checksum")

    assert records(clone) == records(root)
    assert records(tmp_path / "got") == {n: b for n, b in records(root).items() if "shards/" in n}


@pytest.mark.slow
def test_a_revision_is_pushed_to_s3_and_pulled_from_it(tmp_path, s3):
    root = make_project(tmp_path / "project", remote=f"s3://{s3[1]}/dvc")

    assert publish(root).pushed_files > 0

    git(tmp_path, "clone", "-q", root, "clone")
    run(tmp_path / "clone", "dvc", "pull")
    assert records(tmp_path / "clone") == records(root)


@pytest.mark.slow
def test_a_project_in_a_subfolder_commits_only_its_own_and_never_runs_the_users_stage(tmp_path):
    git(tmp_path, "init", "-q")
    run(tmp_path, "dvc", "init", "-q")
    run(tmp_path, "dvc", "config", "core.autostage", "true")
    (tmp_path / "my data").mkdir()
    stage = "stages:\n  train:\n    cmd: touch trained\n    deps: [data/index]\n"
    (tmp_path / "my data/dvc.yaml").write_text(stage)
    root = make_project(tmp_path / "my data")

    assert publish(root).tag == "data-v1"

    assert not (root / "trained").exists()
    assert len(texts(root, "data-v1")) == 200
    assert git(tmp_path, "diff", "--cached", "--name-only") == ".dvcignore"


def test_a_refresh_in_a_clean_clone_with_no_remote_rebuilds_and_makes_no_tag(root, tmp_path):
    git(tmp_path, "clone", "-q", root, "clone")
    shutil.rmtree(tmp_path / "remote")
    run(tmp_path / "clone", "dvc", "remote", "remove", "store")
    shutil.copy(root / "raw/a.csv", tmp_path / "clone/raw")

    assert not publish(tmp_path / "clone").published
    assert records(tmp_path / "clone") == records(root)
