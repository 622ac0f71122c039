"""Refreshes that are killed."""

import os
import random
import signal
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.project import Project
from shardmill.publishing import checkpoint
from shardmill.publishing import publish as publishing
from tests.projects import (
    git,
    publish,
    records,
    run,
    set_params,
    stage_processes,
    start_refresh,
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
    checkpoint._save(Project(root))


def test_a_stage_does_not_outlive_a_killed_refresh_and_the_next_completes(root):
    before = texts(root)
    write_rows(root / "raw/b.csv", range(200, 220))
    with start_refresh(root) as refresh:
        wait_for(lambda: any("reshuffle" in p.info["cmdline"] for p in stage_processes(root)))
        refresh.kill()

    wait_for(lambda: not stage_processes(root))
    assert not (root / "data/shards/catalog.json").exists()
    assert texts(root) == before
    assert publish(root).rows == {"train": 220}
    assert litter(root) == []


def test_half_written_locks_and_stale_git_and_dvc_locks_are_cleared(root):
    before = records(root)
    as_if_killed(root)
    (root / "dvc.lock").write_text("schema: '2.0'\nstages:\n  download:\n    cmd: 'sha")
    (root / ".dvc/tmp/rwlock").write_text('{"write": {"da')
    branch = git(root, "symbolic-ref", "HEAD")
    for name in ("index.lock", f"{branch}.lock", "refs/tags/data-v2.lock"):
        (root / ".git" / name).touch()
    (root / f"data/.{'x' * 22}.tmp").touch()

    assert not publish(root).published
    assert (records(root), litter(root)) == (before, [])


def test_a_git_lock_from_before_the_refresh_is_not_ours_to_clear(root):
    (root / ".git/index.lock").touch()
    os.utime(root / ".git/index.lock", (0, 0))
    as_if_killed(root)

    publish(root)

    assert (root / ".git/index.lock").exists()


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
