"""Clearing the locks and temporary files of a refresh that was killed."""

import json
from collections.abc import Sequence
from pathlib import Path

from shardmill.base.disk import remove, sweep
from shardmill.pipeline.lifetime import is_alive
from shardmill.project import CACHED_OUTS, Project, dvc_root
from shardmill.publishing.git_writes import free_own_locks

_DVC_TEMPORARY = f"*.{'?' * 22}.tmp"


def clear_leftovers(project: Project, pid: int, added: Sequence[str]) -> None:
    """`pid` is the refresh's process, and `added` the .dvc files that it may have been writing."""
    temporary: list[Path] = []
    for folder in {project.root, project / "data", *((project / name).parent for name in added)}:
        sweep(folder)
        temporary += folder.glob(_DVC_TEMPORARY)
    for out in CACHED_OUTS:
        temporary += (project / out).rglob(_DVC_TEMPORARY)
    root = dvc_root(project)
    if root and _free_dvc_lock(root / ".dvc" / "tmp" / "rwlock", pid):
        temporary += (root / ".dvc" / "cache").rglob(_DVC_TEMPORARY)
    for path in temporary:
        remove(path)
    free_own_locks(project)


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
