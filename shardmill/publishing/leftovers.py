"""Clearing the locks and temporary files of a refresh that was killed."""

import json
from pathlib import Path

import psutil

from shardmill.base.disk import remove, sweep
from shardmill.base.git import git
from shardmill.pipeline.lifetime import is_alive
from shardmill.project import CACHED_OUTS, WORKING_STORE, Project, dvc_root

_DVC_TEMPORARY = f"*.{'?' * 22}.tmp"
_GIT_LOCKS = ("index.lock", "HEAD.lock", "packed-refs.lock", "refs/**/*.lock")


def clear_litter(project: Project, pid: int, started: float) -> None:
    """`pid` is the refresh's process, and `started` the time at which it began."""
    for name in (".", "data", WORKING_STORE):
        sweep(project / name)
    litter = [*project.root.glob(_DVC_TEMPORARY), *(project / "data").glob(_DVC_TEMPORARY)]
    for out in CACHED_OUTS:
        litter += (project / out).rglob(_DVC_TEMPORARY)
    root = dvc_root(project)
    if root and _free_dvc_lock(root / ".dvc" / "tmp" / "rwlock", pid):
        litter += (root / ".dvc" / "cache").rglob(_DVC_TEMPORARY)
    for path in litter:
        remove(path)
    _free_git_locks(project, started)


def _free_dvc_lock(path: Path, pid: int) -> bool:
    """Remove DVC's record of busy paths unless another command is in it. True if none is."""
    try:
        lock = json.loads(path.read_bytes())
        readers = [holder for holders in lock.get("read", {}).values() for holder in holders]
        holders = {holder["pid"] for holder in (*readers, *lock.get("write", {}).values())}
    except (FileNotFoundError, ValueError):
        holders = set()
    # DVC itself takes an unreaped process, or a new one with the same number, for the holder.
    if any(is_alive(holder) for holder in holders - {pid}):
        return False
    remove(path)
    return True


def _free_git_locks(project: Project, started: float) -> None:
    queries = ("--show-toplevel", "--git-dir", "--git-common-dir")
    answers = git(project.root, "rev-parse", *queries).splitlines()
    top, *folders = [(project.root / answer).resolve() for answer in answers]
    locks = {lock for folder in folders for name in _GIT_LOCKS for lock in folder.glob(name)}
    if locks and not _git_is_running(top):
        for lock in locks:
            if lock.exists() and lock.stat().st_mtime >= started:
                remove(lock)


def _git_is_running(top: Path) -> bool:
    return any(
        process.info["name"] == "git" and Path(process.info["cwd"] or "/").is_relative_to(top)
        for process in psutil.process_iter(["name", "cwd"])
    )
