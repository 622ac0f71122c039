"""Putting the locks and outs back after a refresh that fails, is stopped or is killed."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from shardmill.base.disk import link_or_copy, remove, replacing, sweep, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import attempt
from shardmill.formats.document import Document
from shardmill.formats.dvc_files import read_stages
from shardmill.pipeline.command import MEMORY_ADVICE
from shardmill.pipeline.dvc_repo.mending import DVC_TEMPORARY
from shardmill.pipeline.dvc_repo.stages import check_out
from shardmill.pipeline.user_yaml import with_stages_from
from shardmill.project import BUILD_RECORDS, CACHED_OUTS, DVC_LOCK, STAGES, WORKING_STORE, Project
from shardmill.publishing.commit import align_index, head
from shardmill.publishing.durability import sync_files
from shardmill.publishing.git_locks import free_own_locks
from shardmill.publishing.leftovers import CHECKPOINT
from shardmill.publishing.tagged_builds import stage_entries

log = logging.getLogger(__name__)

_STATE = f"{CHECKPOINT}/state.json"
STEP_NOTE = f"{CHECKPOINT}/step"


class _State(Document):
    REMEDY: ClassVar[str] = f"Remove {CHECKPOINT} and refresh again."

    pid: int
    committed: str
    added: tuple[str, ...] = ()
    remote_only: bool = False


@contextmanager
def checkpoint(
    project: Project, added: Sequence[str] = (), remote_only: bool = False
) -> Iterator[None]:
    """Undo the block's changes if it fails before committing them. After a kill, `recover` does.

    `added` are the .dvc files that it may change.
    """
    _save(project, added, remote_only)
    try:
        yield
    except BaseException:
        try:
            _roll_back(project)
        except (Error, OSError) as error:
            log.warning("The next command will restore the locks, as this one could not: %s", error)
        raise
    _discard(project)


def note_step(project: Project, name: str) -> None:
    """Leave word of where the refresh is, since one that is killed cannot say."""
    write_bytes(project / STEP_NOTE, name.encode())


def recover(project: Project, *, restore: bool) -> None:
    """Clear a killed refresh's checkpoint. Without `restore`, what that refresh built stays."""
    if not (project / _STATE).exists():
        _discard(project)
        return
    step = _content(project, STEP_NOTE)
    fate = f"was killed during {step.decode(errors='replace')}" if step else "did not finish"
    action = "Restoring the locks" if restore else "Carrying on from there"
    log.warning("The last refresh %s. %s.%s", fate, action, f" {MEMORY_ADVICE}" if step else "")
    _roll_back(project, restore)


def _save(project: Project, added: Sequence[str], remote_only: bool) -> None:
    with replacing(project / CHECKPOINT) as folder:
        for name in (*BUILD_RECORDS, *added):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (project / name).exists():
                shutil.copyfile(project / name, folder / name)
        committed = _committed_records(project, added)
        state = _State(
            pid=os.getpid(), committed=committed, added=tuple(added), remote_only=remote_only
        )
        (folder / "state.json").write_bytes(state.to_bytes())
        sync_files([*folder.rglob("*"), folder])
    sync_files([project / WORKING_STORE])


def _discard(project: Project) -> None:
    remove(project / _STATE)  # first, so that a half-removed checkpoint is never restored
    remove(project / CHECKPOINT)


def _committed_records(project: Project, added: Sequence[str]) -> str:
    return attempt(project.root, "ls-tree", "HEAD", "--", *BUILD_RECORDS, *added) or ""


def _roll_back(project: Project, restore: bool = True) -> None:
    remove(project / STEP_NOTE)
    state = _State.from_bytes((project / _STATE).read_bytes(), _STATE)
    for folder in {(project / name).parent for name in state.added}:
        sweep(folder)
        for path in folder.glob(DVC_TEMPORARY):
            remove(path)
    free_own_locks(project)
    has_moved_on = _committed_records(project, state.added) != state.committed
    if has_moved_on and head(project):  # the refresh got as far as its commit, or the user made one
        align_index(project)
    elif restore and not has_moved_on:
        _restore(project, state)
    _discard(project)


def _restore(project: Project, state: _State) -> None:
    saved = {n: _content(project, f"{CHECKPOINT}/{n}") for n in (*BUILD_RECORDS, *state.added)}
    saved[DVC_LOCK] = _with_users_stages(saved[DVC_LOCK], _content(project, DVC_LOCK))
    for name, content in saved.items():
        if content is None:
            remove(project / name)
        elif content != _content(project, f"{CHECKPOINT}/{name}"):
            write_bytes(project / name, content)
        elif content != _content(project, name):
            with replacing(project / name) as temporary:  # a link needs no room on a full disk
                link_or_copy(project / CHECKPOINT / name, temporary)

    built = {} if state.remote_only else stage_entries(project)  # whose outs are to be in data/
    kept = {out["path"] for entry in built.values() for out in entry.get("outs", [])}
    for out in set(CACHED_OUTS) - kept:
        remove(project / out)
    if built:
        try:
            check_out(project, list(built))
        except Error as error:  # the next build makes them again, so this must not block it
            log.warning("The locks are restored, but not the files in data/. %s", error)


def _content(project: Project, name: str) -> bytes | None:
    return (project / name).read_bytes() if (project / name).exists() else None


def _with_users_stages(saved: bytes | None, current: bytes | None) -> bytes | None:
    """The saved dvc.lock, with what the user's own stages have recorded since."""
    before = _stages(saved)
    newer = [
        n for n, entry in _stages(current).items() if n not in STAGES and entry != before.get(n)
    ]
    if not newer:
        return saved
    assert current is not None
    return with_stages_from(current, newer, onto=saved if before else None)


def _stages(lock: bytes | None) -> dict[str, Any]:
    """Read the stages of a dvc.lock. One that a kill cut short has none."""
    try:
        return {name: entry for name, entry in read_stages(lock or b"", DVC_LOCK).items() if name}
    except Error:
        return {}
