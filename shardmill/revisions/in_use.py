"""Keeping from `gc` a build that a run has open, or has recorded."""

import fcntl
import logging
import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.formats.dvc_files import object_key
from shardmill.project import INDEX, Project, workspace_of_experiment
from shardmill.revisions.claimant import Claimant
from shardmill.revisions.repository import Repository
from shardmill.revisions.revision import Revision
from shardmill.storage.claims import Claims
from shardmill.storage.remote import Remote

log = logging.getLogger(__name__)

_locks: "weakref.WeakValueDictionary[Path, ReadLock]" = weakref.WeakValueDictionary()


class ReadLock:
    """A shared lock on a build's listing in DVC's cache, which ends with its last user.

    It needs no right to write, and the system frees that of a killed process.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with suppress(OSError):  # a build that is not in the cache, or a disk without locks
            descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[object, ...]:
        return _lock_on, (self._path,)


def lock_build(revision: Revision) -> ReadLock | None:
    """Keeps a build from `gc` for as long as the result is held."""
    cache = revision.objects.dvc_cache
    if cache is None or INDEX not in revision.outs:
        return None
    return _lock_on(cache / object_key(revision.outs[INDEX]))


def _lock_on(path: Path) -> ReadLock:
    """Returns this process's lock on a listing, which all the splits and views of a build share."""
    return _locks.get(path) or _locks.setdefault(path, ReadLock(path))


def is_open(listing: Path) -> bool:
    """Whether any process has a `ReadLock` on this file."""
    try:
        with listing.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def keep_recorded(revision: Revision) -> None:
    """Claim, in DVC's cache, a build that no tag keeps."""
    cache = revision.objects.dvc_cache
    if cache is None or INDEX not in revision.outs or revision.tag:
        return
    project = Project(revision.repository.folder)
    try:
        claimant = Claimant.of(workspace_of_experiment(project) or project)
        Claims(Remote(str(cache))).create(claimant.claim("record", revision.outs))
        revision.objects.listing(revision.outs[INDEX], INDEX)  # a `gc --keep` may have come first
    except (Error, OSError) as error:
        log.warning(
            "The build %s is not published and cannot be kept, so its record may not open: %s.",
            revision.name,
            str(error).rstrip("."),
        )


def recorded_builds(repository: Repository) -> Iterator[dict[str, str]]:
    """The outs of the builds that runs have recorded in the cache of this project."""
    if repository.url is None and (cache := repository.objects().dvc_cache):
        for claim in Claims(Remote(str(cache))).all():
            if claim.kind == "record":
                yield claim.outs
