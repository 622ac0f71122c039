"""The MD5s by which DVC names files, as far as the steps know them, so that it need not hash."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.project import DOWNLOADS, SOURCES_LOCK, Project
from shardmill.stored.document import Document
from shardmill.stored.dvc_files import md5_of_file

_THREADED_BYTES = 1_000_000  # smaller files are hashed faster than threads hand them over


class Address(NamedTuple):
    """The file at an absolute `path` has this MD5 for as long as it has this status."""

    path: str
    md5: str
    status: os.stat_result


class StoredMd5s(Document):
    """The MD5 of each file in the store. A key has the file's digest, inode and time."""

    md5s: dict[str, str]


def listed_addresses(project: Project, manifest: str) -> Iterator[Address]:
    """Those of the files that a catalog or manifest names, which were hashed as they were made."""
    from shardmill.stored.manifest import Manifest

    for file in Manifest.from_bytes((project / manifest).read_bytes(), manifest).files():
        path = os.path.abspath(project / file.path)
        with suppress(FileNotFoundError):  # a later step says what is missing, if it needs it
            yield Address(path, file.md5, os.stat(path))


def download_addresses(project: Project, workers: int) -> Iterator[Address]:
    """Those of the downloads, and of the local sources that they are copies of."""
    from shardmill.sources.keeping.local_copies import unchanged_files
    from shardmill.sources.keeping.store import own_store
    from shardmill.stored.sources_lock import SourcesLock

    store, pins = own_store(project), SourcesLock.load(project / SOURCES_LOCK).by_path()
    stored = {pin.digest: store.path(pin.digest) for pin in pins.values()}
    md5s = _md5s(stored, store.folder / ".md5.json", workers)
    folder = os.path.abspath(project / DOWNLOADS)
    for name, pin in pins.items():
        yield Address(path := f"{folder}/{name}", md5s[pin.digest], os.stat(path))
    for path, digest, status in unchanged_files(store):
        if digest in md5s:
            yield Address(path, md5s[digest], status)


def _md5s(paths: dict[str, str], record: Path, workers: int) -> dict[str, str]:
    """By digest. Pins are SHA-256, so each content takes one MD5 pass, which `record` keeps."""
    try:
        known = StoredMd5s.from_bytes(record.read_bytes(), record.name).md5s
    except (OSError, Error):
        known = {}
    keys, md5s, large = {}, {}, []
    for digest, path in paths.items():
        status = os.stat(path)
        keys[digest] = key = f"{digest} {status.st_ino} {status.st_mtime_ns}"
        if key in known or status.st_size < _THREADED_BYTES:
            md5s[digest] = known.get(key) or md5_of_file(Path(path))
        else:
            large.append(digest)
    with ThreadPoolExecutor(workers, "md5") as pool:
        md5s.update(zip(large, pool.map(md5_of_file, (Path(paths[d]) for d in large)), strict=True))
    write_bytes(record, StoredMd5s(md5s={keys[d]: md5 for d, md5 in md5s.items()}).to_bytes())
    return md5s
