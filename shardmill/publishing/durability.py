"""Surviving a power failure, after which a file can have its name and time but not its bytes."""

import ctypes
import logging
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from shardmill.formats.dvc_files import LISTING_SUFFIX, OBJECTS_FOLDER, md5_of_file, read_listing
from shardmill.project import WORKING_STORE, Project
from shardmill.revisions.resolve import workspace_objects

log = logging.getLogger(__name__)

_SYNCED = f"{WORKING_STORE}/synced"  # empty; all that was written before its time is on disk
_CLOCK_SECONDS = 0.05  # files are stamped by a clock that lags by a tick


def sync_files(paths: Iterable[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_build(project: Project) -> None:
    """Put the project, DVC's cache and a remote that is a folder on disk."""
    started = time.time() - _CLOCK_SECONDS
    for folder in {f.stat().st_dev: f for f in (project.root, *_object_folders(project))}.values():
        _sync_file_system(folder)
    (project / _SYNCED).touch()
    os.utime(project / _SYNCED, (started, started))


def _object_folders(project: Project) -> list[Path]:
    """Where this machine's disks hold DVC's objects: its cache, and a remote that is a folder."""
    objects = workspace_objects(project)
    places = [objects.dvc_cache] if objects.dvc_cache else []
    if objects.remote and os.path.isabs(objects.remote.url):
        places.append(Path(objects.remote.url))
    return [place / OBJECTS_FOLDER for place in places if (place / OBJECTS_FOLDER).is_dir()]


def _sync_file_system(folder: Path) -> None:
    """Put on disk all that was written to the file system of `folder`.

    One call, where syncing each of 100,000 files would take minutes. Only Linux has it.
    """
    if not (syncfs := getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)):
        os.sync()
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if syncfs(descriptor):
            raise OSError(number := ctypes.get_errno(), os.strerror(number), str(folder))
    finally:
        os.close(descriptor)


def distrust_unsynced(project: Project) -> None:
    """If the machine has started again since the last sync, doubt what was written after it."""
    marker = project / _SYNCED
    if not marker.exists():
        marker.touch()
    if (synced := marker.stat().st_mtime) >= psutil.boot_time():
        return
    for folder in _object_folders(project):
        _remove_damaged_objects(folder, synced)
    for folder in (project / WORKING_STORE, project / "data"):
        for path in _written_since(folder, synced):
            os.utime(path)  # the store, and DVC in data/, hash a file whose time has changed
    sync_build(project)


def _remove_damaged_objects(folder: Path, synced: float) -> None:
    """Remove the objects that a crash has damaged, and the listings that name them.

    DVC trusts an object by its name, and takes a listing as proof of the files in it.
    """
    objects = {path.parent.name + path.name: path for path in _written_since(folder, synced)}
    damaged = {a for a, p in objects.items() if md5_of_file(p) != a.removesuffix(LISTING_SUFFIX)}
    listings = [a for a in objects.keys() - damaged if damaged and a.endswith(LISTING_SUFFIX)]
    untrue = [a for a in listings if damaged & {*read_listing(objects[a].read_bytes(), a).values()}]
    for address in (*untrue, *damaged):
        objects[address].unlink()
    if damaged:
        log.warning(
            "A crash damaged %d files in %s. They will be made again.", len(damaged), folder
        )


def _written_since(folder: Path, moment: float) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink() and path.stat().st_ctime >= moment:
                yield path
