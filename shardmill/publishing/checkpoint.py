"""Putting the locks and outs back after a refresh that fails, is stopped or is killed."""

import io
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from ruamel.yaml import YAML, YAMLError

from shardmill.base.disk import link_or_copy, remove, replacing, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import attempt
from shardmill.pipeline import dvc_repo
from shardmill.project import BUILD_RECORDS, CACHED_OUTS, DVC_LOCK, STAGES, WORKING_STORE, Project
from shardmill.publishing.commit import align_index, head
from shardmill.publishing.exclusion import one_stage
from shardmill.publishing.leftovers import clear_litter
from shardmill.stored.document import Document

log = logging.getLogger(__name__)

_FOLDER = f"{WORKING_STORE}/checkpoint"
_STATE = f"{_FOLDER}/state.json"


class _State(Document):
    REMEDY: ClassVar[str] = f"Remove {_FOLDER} and refresh again."

    pid: int
    committed: str


@contextmanager
def checkpoint(project: Project) -> Iterator[None]:
    """Undo the block's changes if it fails before committing them, or else at the next entry."""
    if (project / _STATE).exists():
        log.warning("The last refresh did not finish. Clearing up after it.")
        with one_stage(project):
            clear_litter(project, _state(project).pid, (project / _STATE).stat().st_mtime)
            _roll_back(project)
    _save(project)
    try:
        yield
    except BaseException:
        try:
            clear_litter(project, os.getpid(), (project / _STATE).stat().st_mtime)
            _roll_back(project)
        except (Error, OSError) as error:
            log.warning("The next refresh will restore the locks, as this one could not: %s", error)
        raise
    _discard(project)


def _save(project: Project) -> None:
    with replacing(project / _FOLDER) as folder:
        (folder / "data").mkdir(parents=True)
        for name in BUILD_RECORDS:
            if (project / name).exists():
                shutil.copyfile(project / name, folder / name)
        state = _State(pid=os.getpid(), committed=_committed_records(project))
        (folder / "state.json").write_bytes(state.to_bytes())


def _state(project: Project) -> _State:
    return _State.from_bytes((project / _STATE).read_bytes(), _STATE)


def _discard(project: Project) -> None:
    remove(project / _STATE)  # first, so that a half-removed checkpoint is never restored
    remove(project / _FOLDER)


def _committed_records(project: Project) -> str:
    return attempt(project.root, "ls-tree", "HEAD", "--", *BUILD_RECORDS) or ""


def _roll_back(project: Project) -> None:
    if _committed_records(project) == _state(project).committed:
        _restore(project)
    elif head(project):  # the refresh got as far as its commit, or the user has moved on
        align_index(project)
    _discard(project)


def _restore(project: Project) -> None:
    saved = {name: _content(project, f"{_FOLDER}/{name}") for name in BUILD_RECORDS}
    saved[DVC_LOCK] = _with_users_stages(saved[DVC_LOCK], _content(project, DVC_LOCK))
    for name, content in saved.items():
        if content is None:
            remove(project / name)
        elif content != _content(project, f"{_FOLDER}/{name}"):
            write_bytes(project / name, content)
        elif content != _content(project, name):
            with replacing(project / name) as temporary:  # a link needs no room on a full disk
                link_or_copy(project / _FOLDER / name, temporary)

    entries = _parsed(saved[DVC_LOCK]).get("stages", {})
    built = [name for name in STAGES if name in entries]
    kept = {out["path"] for name in built for out in entries[name].get("outs", [])}
    for out in set(CACHED_OUTS) - kept:
        remove(project / out)
    if built:
        try:
            dvc_repo.check_out(project, built)
        except Error as error:  # the next build makes them again, so this must not block it
            log.warning("The locks are restored, but not the files in data/. %s", error)


def _content(project: Project, name: str) -> bytes | None:
    return (project / name).read_bytes() if (project / name).exists() else None


def _with_users_stages(saved: bytes | None, current: bytes | None) -> bytes | None:
    """The saved dvc.lock, with what the user's own stages have recorded since."""
    lock = _parsed(saved) or {"schema": "2.0", "stages": {}}
    newer = {
        name: entry
        for name, entry in _parsed(current).get("stages", {}).items()
        if name not in STAGES and entry != lock["stages"].get(name)
    }
    if not newer:
        return saved
    lock["stages"].update(newer)
    buffer = io.BytesIO()
    YAML().dump(lock, buffer)
    return buffer.getvalue()


def _parsed(lock: bytes | None) -> dict[str, Any]:
    """A dvc.lock, or nothing of one that a kill cut short."""
    try:
        fields = YAML().load(lock or b"")
    except YAMLError:
        return {}
    stages = fields.get("stages") if isinstance(fields, dict) else None
    whole = isinstance(stages, dict) and all(isinstance(s, dict) for s in stages.values())
    return fields if whole else {}
