"""Following local files: copying into the store those that changed since the last look."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from shardmill.base.digests import hash_file
from shardmill.base.disk import require_space, write_bytes
from shardmill.base.errors import Error, TransientError
from shardmill.base.file_state import settled_state, state_of
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import Digest
from shardmill.jobs.runner import Runner
from shardmill.sources.jobs import map_here
from shardmill.sources.keeping.store import Content, Store
from shardmill.sources.listing.local import LocalFile


class KnownFiles(Document):
    """The state and digest that each local path had when it was last read."""

    files: dict[str, tuple[str, Digest]]


def copy_changed(
    files: Sequence[LocalFile],
    store: Store,
    runner: Runner,
    workers: int,
    *,
    force: bool = False,
    dry_run: bool = False,
) -> dict[str, Content]:
    """Each file's content, by path."""
    record = store.folder / ".local.json"
    before = {} if force else _load(record)
    contents, known, unread = {}, {}, {}
    for file in files:
        state, digest = before.get(file.path, ("", ""))
        if state == file.state and (dry_run or store.has(digest)):
            contents[file.path], known[file.path] = Content(digest, file.size), (state, digest)
        else:
            unread[file.path] = file
    if unread:
        if not dry_run:
            needed = store.space_for([file.size for file in unread.values()], workers)
            require_space(store.folder, needed, "copying the local sources")
        copy = partial(_copy, store=None if dry_run else store)
        results = map_here(runner, "download", copy, list(unread.values()), workers)
        for path, (content, state) in zip(unread, results, strict=True):
            contents[path], known[path] = content, (state, content.digest)
    if not dry_run and known != before:
        write_bytes(record, KnownFiles(files=known).to_bytes())
    return contents


def unchanged_files(store: Store) -> Iterator[tuple[str, str, os.stat_result]]:
    """The path, digest and status of each local file that is still as it was when it was read."""
    for path, (state, digest) in _load(store.folder / ".local.json").items():
        with suppress(OSError):
            if state_of(status := os.stat(path)) == state:
                yield path, digest, status


def _load(record: Path) -> dict[str, tuple[str, str]]:
    try:
        return KnownFiles.from_bytes(record.read_bytes(), record.name).files
    except (OSError, Error):
        return {}  # it only saves hashing


def _copy(file: LocalFile, store: Store | None) -> tuple[Content, str]:
    started = time.time_ns()
    try:
        status = os.stat(file.path)
        hasher = store.take(file.path) if store else hash_file(file.path)
        changed = state_of(os.stat(file.path)) != state_of(status)
    except FileNotFoundError:
        raise Error(f"{file.address} was removed while it was being read. Run again.") from None
    if changed:
        raise TransientError(
            f"{file.address} changed while it was being read. Let its writer finish first."
        )
    return Content(hasher.digest(), hasher.size), settled_state(status, started)
