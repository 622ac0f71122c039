"""The lock files of our own Git commands, which a kill must not leave behind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from shardmill.base.disk import remove, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import GitKilled, git
from shardmill.formats.document import Document
from shardmill.project import WORKING_STORE, Project

_NOTE = f"{WORKING_STORE}/git-locks.json"


class LocksInUse(Document):
    """The lock files that a Git command of ours is about to take, and how long it may need."""

    paths: tuple[str, ...]
    seconds: float


@contextmanager
def taking_locks(project: Project, *names: str, seconds: float = 10) -> Iterator[None]:
    """Note the files, such as `index`, that the block's Git command locks, in case it is killed.

    A lock file does not say whose it is, and an editor or another worktree takes the same ones.
    """
    queries = (part for name in names for part in ("--git-path", f"{name}.lock"))
    paths = (project.root / path for path in git(project.root, "rev-parse", *queries).splitlines())
    free = tuple(os.path.abspath(path) for path in paths if not path.exists())
    write_bytes(project / _NOTE, LocksInUse(paths=free, seconds=seconds).to_bytes())
    try:
        yield
    except GitKilled:
        free_own_locks(project)
        raise
    except Error:  # Git has ended by itself, and cleared up
        remove(project / _NOTE)
        raise
    remove(project / _NOTE)


def free_own_locks(project: Project) -> None:
    """Remove the locks that were taken while an interrupted command of ours was taking them."""
    with suppress(FileNotFoundError, Error):
        note = LocksInUse.from_bytes((project / _NOTE).read_bytes(), _NOTE)
        started = (project / _NOTE).stat().st_mtime
        locks = [path for path in map(Path, note.paths) if path.exists()]
        if locks and not _git_is_running(project):
            for lock in locks:
                if 0 <= lock.stat().st_mtime - started <= note.seconds:
                    remove(lock)
    remove(project / _NOTE)


def _git_is_running(project: Project) -> bool:
    top = git(project.root, "rev-parse", "--show-toplevel")
    return any(
        process.info["name"] == "git" and Path(process.info["cwd"] or "/").is_relative_to(top)
        for process in psutil.process_iter(["name", "cwd"])
    )
