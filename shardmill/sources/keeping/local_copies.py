"""Following local files: copying into the store those that changed since the last look."""

import os
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import partial

from shardmill.base.digests import hash_file
from shardmill.base.disk import require_space, write_bytes
from shardmill.base.errors import Error, TransientError
from shardmill.base.file_state import settled_state, state_of
from shardmill.content.store import Store, store_of
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import Digest
from shardmill.jobs.runner import Runner
from shardmill.project import Project
from shardmill.sources.jobs import map_here
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.local import LocalFile

_RECORD = ".local.json"
_PURPOSE = "copying the local sources"


class KnownFiles(Document):
    """The state, digest and MD5 that each local path had when it was last read."""

    files: dict[str, tuple[str, Digest, str]]


def copy_changed(
    files: Sequence[LocalFile],
    store: Store,
    runner: Runner,
    workers: int,
    pinned_sizes: Container[int],
    *,
    force: bool = False,
    dry_run: bool = False,
) -> dict[str, Content]:
    """Each file's content, by path. Only what the store lacks is copied.

    A file of a size that is pinned is probably there, so it is hashed before it is copied.
    """
    before = {} if force else _load(store)
    contents, known, unread = {}, {}, {}
    for file in files:
        state, digest, md5 = before.get(file.path, ("", "", ""))
        if state == file.state and (dry_run or store.has(md5)):
            contents[file.path] = Content(digest, file.size, md5=md5)
            known[file.path] = before[file.path]
        else:
            unread[file.path] = file
    if unread:
        if not dry_run:
            sizes = [file.size for file in unread.values() if file.size not in pinned_sizes]
            require_space(store.folder, store.space_for(sizes, workers), _PURPOSE)
        read = partial(_read, store=None if dry_run else store, pinned_sizes=pinned_sizes)
        results = map_here(runner, "download", read, list(unread.values()), workers)
        for path, (content, state) in zip(unread, results, strict=True):
            contents[path], known[path] = content, (state, content.digest, content.md5)
    if not dry_run and known != before:
        write_bytes(store.folder / _RECORD, KnownFiles(files=known).to_bytes())
    return contents


def unchanged_files(project: Project) -> Iterator[tuple[str, str, os.stat_result]]:
    """The path, MD5 and status of each local file that is still as it was when it was read."""
    for path, (state, _, md5) in _load(store_of(project)).items():
        with suppress(OSError):
            if state_of(status := os.stat(path)) == state:
                yield path, md5, status


def _load(store: Store) -> dict[str, tuple[str, str, str]]:
    try:
        return KnownFiles.from_bytes((store.folder / _RECORD).read_bytes(), _RECORD).files
    except (OSError, Error):
        return {}  # it only saves hashing


def _read(
    file: LocalFile, store: Store | None, pinned_sizes: Container[int]
) -> tuple[Content, str]:
    """A file's content, which is then in the store, and the state that it was read in."""
    started = time.time_ns()
    try:
        status = os.stat(file.path)
        if store and file.size not in pinned_sizes:
            hasher = store.take(file.path)
        else:
            hasher = hash_file(file.path, with_md5=True)
            if store and not store.has(hasher.md5):
                require_space(store.folder, file.size, _PURPOSE)
                hasher = store.take(file.path)
        changed = state_of(os.stat(file.path)) != state_of(status)
    except FileNotFoundError:
        raise Error(f"{file.address} was removed while it was being read. Run again.") from None
    if changed:
        raise TransientError(
            f"{file.address} changed while it was being read. Let its writer finish first."
        )
    return Content.hashed(hasher), settled_state(status, started)
