"""The MD5s by which DVC names files, as far as the steps know them, so that it need not hash."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from shardmill.params.sections import Params
from shardmill.project import CATALOG, DOWNLOADS, MANIFEST, SOURCES_LOCK, Project


class Address(NamedTuple):
    """The file at an absolute `path` has this MD5 for as long as it has this status."""

    path: str
    md5: str
    status: os.stat_result


class SentOut(NamedTuple):
    """An out on the remote, as dvc.lock describes it. `files` is None for a single file."""

    address: str
    size: int
    files: int | None


def known_addresses(stage: str, project: Project, params: Params) -> list[Address]:
    """Those that a stage's step has just left. DVC hashes the few small files that remain."""
    if stage == "download":
        return list(_download_addresses(project, params.runtime.workers))
    listing = {"reshuffle": CATALOG, "index": MANIFEST}.get(stage)
    return list(_listed_addresses(project, listing)) if listing else []


def _listed_addresses(project: Project, manifest: str) -> Iterator[Address]:
    """Those of the files that a catalog or manifest names, which were hashed as they were made."""
    from shardmill.formats.manifest import Manifest

    for file in Manifest.from_bytes((project / manifest).read_bytes(), manifest).files():
        path = os.path.abspath(project / file.path)
        with suppress(FileNotFoundError):  # a later step says what is missing, if it needs it
            yield Address(path, file.md5, os.stat(path))


def _download_addresses(project: Project, workers: int) -> Iterator[Address]:
    """Those of the downloads, and of the local sources that they are copies of."""
    from shardmill.formats.sources_lock import SourcesLock
    from shardmill.sources.keeping.local_copies import unchanged_files
    from shardmill.sources.keeping.store import own_store

    store, pins = own_store(project), SourcesLock.load(project / SOURCES_LOCK).by_path()
    md5s = store.md5s({pin.digest for pin in pins.values()}, workers)
    folder = os.path.abspath(project / DOWNLOADS)
    for name, pin in () if project.remote_only else pins.items():
        yield Address(path := f"{folder}/{name}", md5s[pin.digest], os.stat(path))
    for path, digest, status in unchanged_files(store):
        if digest in md5s:
            yield Address(path, md5s[digest], status)
