"""Power failures, acted out: unsynced files keep their size and time, but hold zeros."""

import os
import time

import psutil
import pytest

from shardmill.publishing import durability
from tests.projects import publish, records, run, tags, texts, write_rows


def lose_power(folder, monkeypatch, since):
    """Returns how many files were lost."""
    places = ("remote", "project/.dvc/cache/files", "project/.shardmill", "project/data")
    paths = (path for place in places for path in (folder / place).rglob("*"))
    lost = [p for p in paths if p.is_file() and p.stat().st_ino not in since]
    for path in (path for path in lost if path.name != "metrics.json"):
        before = path.stat()
        path.chmod(0o644)
        path.write_bytes(bytes(before.st_size))
        path.chmod(before.st_mode)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    now = time.time()
    monkeypatch.setattr(psutil, "boot_time", lambda: now)
    return len(lost)


def test_files_that_a_power_failure_emptied_reach_no_revision(root, tmp_path, monkeypatch, cli):
    def stop(*args):
        raise KeyboardInterrupt

    write_rows(root / "raw/b.csv", range(200, 220))
    run(tmp_path, "mkdir", "kept")
    run(tmp_path, "cp", "-al", "project", "remote", "kept")  # so that no inode is used again
    synced = {path.stat().st_ino for path in (tmp_path / "kept").rglob("*")}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(durability, "_sync_file_system", stop)
        publish(root)
    assert lose_power(tmp_path, monkeypatch, synced) > 10

    assert publish(root).tag == "data-v2"

    assert len(set(texts(root))) == 220
    assert cli(root, "verify", "--all")[0] == cli(root, "verify", "--all", "--remote")[0] == 0


def test_a_restart_after_a_whole_refresh_costs_no_rebuild(root, monkeypatch):
    durability.sync_build(durability.Project(root))
    before, now = records(root), time.time()
    monkeypatch.setattr(psutil, "boot_time", lambda: now)

    assert publish(root).stages == {}
    assert records(root) == before


def test_the_data_is_pushed_and_synced_before_the_tag_exists(root, tmp_path, monkeypatch):
    def note(folder):
        seen.append((tags(root), len(list((tmp_path / "remote/files").rglob("*")))))

    seen = []
    monkeypatch.setattr(durability, "_sync_file_system", note)
    write_rows(root / "raw/b.csv", range(200, 220))

    publish(root)

    assert seen[-1] == (["data-v1"], len(list((tmp_path / "remote/files").rglob("*"))))
