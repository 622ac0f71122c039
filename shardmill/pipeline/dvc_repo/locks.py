"""Keeping plain DVC off a project during a turn, by DVC's own locks.

A DVC command holds the repository's lock, except while a stage's command runs. The file `rwlock`
lists the paths that each process reads and writes, and DVC looks there before it deletes an out.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from dvc.fs import localfs
from dvc.lock import LockError, make_lock
from dvc.rwlock import RWLOCK_FILE, RWLOCK_LOCK

from shardmill.base.disk import remove, sweep, write_bytes
from shardmill.base.errors import BusyError
from shardmill.base.lifetime import is_alive
from shardmill.pipeline.dvc_repo import mending
from shardmill.pipeline.dvc_repo.repository import locks_by_hardlink
from shardmill.project import CACHED_OUTS, COLUMNS_LOCK, METRICS, SOURCES_LOCK, Project, dvc_root
from shardmill.storage.dvc_config import DvcConfig

_OUTS = (*CACHED_OUTS, SOURCES_LOCK, COLUMNS_LOCK, METRICS)


class _Entry(NamedTuple):
    """A path that a process reads or writes, in DVC's rwlock."""

    mode: str
    path: str
    pid: int
    cmd: str

    def overlaps(self, *paths: str | Path) -> bool:
        return any(localfs.overlaps(self.path, os.path.abspath(path)) for path in paths)


@contextmanager
def keeping_dvc_out(
    project: Project, unfinished: int | None, whole_repository: bool
) -> Iterator[bool]:
    """Mend DVC's files, and be a reader of all the outs, so that no other process runs a stage.

    `unfinished` is the process of a writer that did not finish its turn. Yields whether this
    process is part of a DVC command that is writing the outs, and so keeps the others out itself.
    """
    if (root := dvc_root(project)) is None:
        yield False
        return
    folder = root / ".dvc"
    config = DvcConfig.of_repository(folder)
    outs = [os.path.abspath(project / out) for out in _OUTS]
    with _locked(folder, "lock", config), _locked(folder, RWLOCK_LOCK, config):
        entries, was_killed = _without_the_dead(folder, project, unfinished)
        family = {process.pid for process in psutil.Process().parents()}
        is_under_dvc = bool(_writers_of(outs, entries) & family)
        writers = _live_writers(entries) if whole_repository else _writers_of(outs, entries)
        if others := writers - family:
            raise BusyError(f"DVC is at work in {root} (process {min(others)}).")
        if not is_under_dvc:
            # DVC lets a process write what it reads itself, and knows it by these two values.
            entries += [_Entry("read", out, os.getpid(), " ".join(sys.argv)) for out in outs]
        _write(folder, entries)
        mending.restore_cut_lock(project)
        mending.clear_run_cache(config.cache_folder(folder))
        if was_killed or unfinished is not None or whole_repository:
            mending.clear_temporary_files(project, folder)
    try:
        yield is_under_dvc
    finally:
        with suppress(BusyError, OSError), _locked(folder, RWLOCK_LOCK, config):
            _remove_own_entries(folder, outs)


def _writers_of(paths: list[str], entries: list[_Entry]) -> set[int]:
    return {entry.pid for entry in entries if entry.mode == "write" and entry.overlaps(*paths)}


def _live_writers(entries: list[_Entry]) -> set[int]:
    return {entry.pid for entry in entries if entry.mode == "write" and is_alive(entry.pid)}


def _remove_own_entries(folder: Path, outs: list[str]) -> None:
    entries = _read(folder) or []
    _write(folder, [e for e in entries if not (e.pid == os.getpid() and e.overlaps(*outs))])


@contextmanager
def _locked(folder: Path, name: str, config: DvcConfig) -> Iterator[None]:
    """Take one of the lock files in .dvc/tmp as DVC does, which waits three seconds at most."""
    (temporary := folder / "tmp").mkdir(exist_ok=True)
    by_hardlink = locks_by_hardlink(config)
    lock = make_lock(str(temporary / name), str(temporary), hardlink_lock=by_hardlink)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except LockError:
            remedy = " If it was killed, remove that file." if by_hardlink else ""
            raise BusyError(f"DVC is at work, and holds {temporary / name}.{remedy}") from None
        yield


def _without_the_dead(
    folder: Path, project: Project, unfinished: int | None
) -> tuple[list[_Entry], bool]:
    """The entries that count, and whether a killed process left others, or a damaged file.

    DVC itself takes an unreaped process, or a new one with the same number, for the holder.
    """
    sweep(folder / "tmp")
    if (entries := _read(folder)) is None:
        remove(folder / "tmp" / RWLOCK_FILE)
        return [], True

    def is_dead(entry: _Entry) -> bool:
        written = (folder / "tmp" / RWLOCK_FILE).stat().st_mtime
        return entry.pid in (unfinished, os.getpid()) or not is_alive(entry.pid, since=written)

    # Another project's entries may be those of another machine, and are not ours to judge.
    kept = [entry for entry in entries if not (entry.overlaps(project.root) and is_dead(entry))]
    return kept, kept != entries


def _read(folder: Path) -> list[_Entry] | None:
    """The entries of DVC's rwlock, or None if the file is damaged."""
    try:
        lock = json.loads((folder / "tmp" / RWLOCK_FILE).read_bytes())
        holders = [("write", path, holder) for path, holder in lock.get("write", {}).items()]
        for path, readers in lock.get("read", {}).items():
            holders += [("read", path, reader) for reader in readers]
        return [_Entry(mode, path, int(h["pid"]), h["cmd"]) for mode, path, h in holders]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def _write(folder: Path, entries: list[_Entry]) -> None:
    lock: dict[str, dict[str, Any]] = {"write": {}, "read": {}}
    for mode, path, pid, cmd in entries:
        if mode == "write":
            lock[mode][path] = {"pid": pid, "cmd": cmd}
        else:
            lock[mode].setdefault(path, []).append({"pid": pid, "cmd": cmd})
    with suppress(OSError):  # on a full disk DVC cannot run either, and `gc` must
        write_bytes(folder / "tmp" / RWLOCK_FILE, json.dumps(lock).encode())
