"""Refreshes that are killed."""

import os
import random
import signal
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Error
from shardmill.project import Project
from shardmill.publishing import checkpoint
from shardmill.publishing import publish as publishing
from shardmill.publishing.git_locks import taking_locks
from shardmill.publishing.git_remote import GitRemote
from shardmill.publishing.turns import turn
from tests.projects import (
    git,
    publish,
    records,
    run,
    set_params,
    start_refresh,
    step_of,
    tags,
    texts,
    wait_for,
    write_rows,
)


def litter(root):
    found = [*root.rglob("*.tmp"), *root.rglob("*.shardmill-tmp"), *root.glob(".git/**/*.lock")]
    return found + list(root.glob(".shardmill/checkpoint"))


def as_if_killed(root):
    """Leave the checkpoint that a refresh makes before it changes anything."""
    checkpoint._save(Project(root), added=(), remote_only=False)


def leave_unfinished(root):
    with suppress(KeyboardInterrupt), turn(Project(root), "refresh"):
        raise KeyboardInterrupt


def test_after_a_kill_in_the_reshuffle_the_next_refresh_restores_and_advises(root, caplog):
    before = records(root)
    write_rows(root / "raw/b.csv", range(200, 100_000))
    with start_refresh(root) as refresh:
        wait_for(lambda: step_of(root) == "reshuffle")
        refresh.kill()
    assert len(texts(root)) == 200
    assert records(root) != before
    (root / "raw/b.csv").unlink()

    assert publish(root).stages == {}

    assert "killed during reshuffle" in caplog.text
    assert "lower runtime.memory" in caplog.text
    assert (records(root), litter(root)) == (before, [])


@pytest.mark.slow
def test_a_wrapped_stage_does_not_outlive_a_killed_refresh(root):
    graph = (root / "dvc.yaml").read_text()
    wrapped = "sh -c 'touch started; shardmill stage index; echo $? > status'"
    (root / "dvc.yaml").write_text(graph.replace("shardmill stage index", wrapped))
    with start_refresh(root) as refresh:
        wait_for((root / "started").exists)
        refresh.kill()

    assert wait_for(lambda: (root / "status").exists() and (root / "status").read_text()) == "1\n"


def test_half_written_locks_and_our_own_git_and_dvc_locks_are_cleared(root):
    before = records(root)
    as_if_killed(root)
    (root / "dvc.lock").write_text("schema: '2.0'\nstages:\n  download:\n    cmd: 'sha")
    (root / ".dvc/tmp/rwlock").write_text('{"write": {"da')
    names = ("index", git(root, "symbolic-ref", "HEAD"), "refs/tags/data-v2")
    with suppress(KeyboardInterrupt), taking_locks(Project(root), *names):
        for name in names:
            (root / ".git" / f"{name}.lock").touch()
        raise KeyboardInterrupt
    (root / f"data/.{'x' * 22}.tmp").touch()

    assert not publish(root).published
    assert (records(root), litter(root)) == (before, [])


def test_a_checkpoint_that_a_kill_left_half_made_is_cleared(root):
    leave_unfinished(root)
    (half := root / ".shardmill/.checkpoint.0a1b2c3d.shardmill-tmp").mkdir()
    (half / "sources.lock").write_text("form")

    assert not publish(root).published
    assert litter(root) == []


def test_temporary_files_are_cleared_at_any_depth_of_the_working_store(root):
    leave_unfinished(root)
    for folder in list((root / ".shardmill").glob("**/")):
        (folder / ".record.json.0a1b2c3d.shardmill-tmp").write_text("{")

    assert not publish(root).published
    assert litter(root) == []


@pytest.mark.parametrize("command", ["update-ref", "fetch"])
def test_a_git_that_is_killed_by_itself_leaves_no_lock(root, tmp_path_factory, command):
    if command == "fetch":
        git(root, "clone", "--bare", ".", str(origin := tmp_path_factory.mktemp("origin")))
        git(origin, "tag", "data-v2", "data-v1")
        git(root, "remote", "add", "origin", str(origin))
    write_rows(root / "raw/b.csv", range(200, 300))
    hook = root / ".git/hooks/reference-transaction"  # which runs while the locks are held
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nkill -KILL $PPID\n")
    hook.chmod(0o755)

    with pytest.raises(Error, match=f"`git {command}` was killed"):
        GitRemote(Project(root), "origin").fetch_tags() if command == "fetch" else publish(root)

    assert litter(root) == []
    hook.unlink()
    assert publish(root).published


def test_git_locks_that_others_took_before_during_or_after_our_command_are_left(root):
    earlier, unrelated, later = (root / f".git/{n}.lock" for n in ("index", "packed-refs", "HEAD"))
    as_if_killed(root)
    earlier.touch()
    with suppress(KeyboardInterrupt), taking_locks(Project(root), "index", "HEAD"):
        unrelated.touch()
        raise KeyboardInterrupt
    later.touch()
    os.utime(later, (time.time() + 60,) * 2)

    publish(root)

    assert all(lock.exists() for lock in (earlier, unrelated, later))


def test_what_the_users_stage_recorded_since_the_kill_is_kept(root):
    as_if_killed(root)
    with (root / "dvc.lock").open("a") as lock:
        lock.write("  train:\n    cmd: python train.py\n")
    expected = (root / "dvc.lock").read_text()
    (root / "dvc.lock").write_text(expected.replace("stage download", "stage half-new"))

    assert publish(root).stages == {}
    assert "cmd: python train.py" in (root / "dvc.lock").read_text()


def test_a_crash_between_commit_and_tag_is_finished_without_rebuilding(root, monkeypatch):
    def crash(*args):
        raise KeyboardInterrupt

    set_params(root, index={"buckets": 3})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publishing, "create_tag", crash)
        publish(root)
    head = git(root, "rev-parse", "HEAD")

    outcome = publish(root)

    assert (outcome.tag, outcome.published, outcome.stages) == ("data-v2", True, {})
    assert git(root, "rev-parse", "data-v2") == head
    assert git(root, "status", "--porcelain") == "?? raw/a.csv"


@given(st.data())
def test_a_dvc_lock_cut_anywhere_restores_to_the_saved_one(first_revision, data):
    saved = (first_revision / "project/dvc.lock").read_bytes()
    cut = saved[: data.draw(st.integers(0, len(saved)))]

    assert checkpoint._with_users_stages(saved, cut) == saved


@pytest.mark.slow
def test_after_kills_at_random_moments_a_rerun_gives_the_undisturbed_bytes(root, tmp_path):
    write_rows(root / "raw/b.csv", range(200, 220))
    before = texts(root)
    run(tmp_path, "cp", "-a", root, "calm")
    started = time.monotonic()
    assert start_refresh(tmp_path / "calm").wait() == 0
    seconds = time.monotonic() - started
    next(tmp_path.glob("remote/shardmill/claims/*/data-v2.json")).unlink()  # the calm copy's

    for share in random.Random(0).sample(range(10, 100, 5), 5):
        with start_refresh(root) as refresh:
            time.sleep(seconds * share / 100)
            with suppress(ProcessLookupError):
                os.killpg(refresh.pid, signal.SIGKILL)
        assert texts(root, "data-v1") == before
    publish(root)

    assert tags(root) == ["data-v1", "data-v2"]
    assert records(root) == records(tmp_path / "calm")
    assert litter(root) == []
