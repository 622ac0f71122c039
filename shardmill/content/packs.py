"""Packs: objects of the store that hold many small files, one after another."""

import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.values import Count
from shardmill.content.store import Store
from shardmill.formats.document import Document
from shardmill.formats.dvc_files import md5_of
from shardmill.formats.sources_lock import Md5, SourcesLock, Span

NOTES = "packs"  # their folder in the store
_LEAST_AHEAD_BYTES, _MOST_AHEAD_BYTES = 1 << 16, 1 << 23


class _Note(Document):
    """The MD5 and size of each file in a pack."""

    files: tuple[tuple[Md5, Count], ...]


class Packs:
    """The packs that a project knows: those of its last lock, and those that were made here.

    The latter have notes in the store, so that they outlast a refresh that was undone.
    """

    def __init__(self, store: Store, lock: SourcesLock) -> None:
        self._store, self._lock = store, lock
        self._added: dict[str, Span] = {}

    def address_of(self, md5s: Sequence[str]) -> str | None:
        """The address that a pack of just these files is known to have."""
        return self._addresses.get(tuple(md5s))

    def add(self, temporary: str, address: str, files: Sequence[tuple[str, int]]) -> None:
        """Admit a finished pack to the store, given the MD5 and size of each file in it."""
        note = _Note(files=tuple(files))
        write_bytes(self._store.folder / NOTES / address, note.to_compact_bytes())
        self._store.admit(temporary, address)
        self._added.update(_spans_in(address, files))

    def read(self, md5: str) -> bytes | None:
        """The bytes of a file, if it lies whole in a pack that the store has."""
        if (span := self._added.get(md5) or self._spans.get(md5)) is None:
            return None
        store, content = self._store, b""
        if store.remote and not store.is_here(span.pack):
            content = read_ahead(partial(store.remote.place.read, span.pack), span)
        else:
            with suppress(FileNotFoundError):
                content = read_span(store.path(span.pack), span)
        if md5_of(content) == md5:
            return content
        forget_read_ahead()
        store.discard_if_damaged(span.pack)
        return None

    @cached_property
    def _files(self) -> dict[str, Sequence[tuple[str, int]]]:
        """The MD5 and size of each file, by its pack's address."""
        files: dict[str, Sequence[tuple[str, int]]] = {
            pack.md5: [(pin.md5 or "", pin.size) for pin in pins]
            for entries in self._lock.splits.values()
            for entry in entries
            for pack, pins in entry.packed()
        }
        for path in notes_apart_from(self._store, files):
            with suppress(OSError, Error):  # it only saves work
                files[path.name] = _Note.from_bytes(path.read_bytes(), path.name).files
        return files

    @cached_property
    def _addresses(self) -> dict[tuple[str, ...], str]:
        return {tuple(md5 for md5, _ in files): pack for pack, files in self._files.items()}

    @cached_property
    def _spans(self) -> dict[str, Span]:
        held = self._files.keys() - self._store.lacking(self._files)
        return {md5: span for pack in held for md5, span in _spans_in(pack, self._files[pack])}


def notes_apart_from(store: Store, packs: Collection[str]) -> list[Path]:
    """List the store's notes of all other packs than these."""
    return sorted(path for path in store.folder.glob(f"{NOTES}/[!.]*") if path.name not in packs)


def _spans_in(pack: str, files: Sequence[tuple[str, int]]) -> Iterator[tuple[str, Span]]:
    offset = 0
    for md5, size in files:
        yield md5, Span(pack, offset, size)
        offset += size


def read_span(path: Path | str, span: Span) -> bytes:
    """Read from a pack on this machine."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, span.size, span.offset)
    finally:
        os.close(descriptor)


class _Window(threading.local):
    """What a thread fetched last. A pack never changes, so this is never out of date."""

    pack, start, content = "", 0, b""


_window = _Window()


def read_ahead(fetch: Callable[[int, int], bytes], span: Span) -> bytes:
    """Read from a pack elsewhere, through `fetch(offset, size)`. The caller checks the bytes.

    While a thread goes through a pack in order, each request is twice as large as the last.
    """
    if not span.size:
        return b""
    held = len(_window.content) if _window.pack == span.pack else 0
    at = span.offset - _window.start
    if not 0 <= at <= held - span.size:
        is_next = held and 0 <= at <= held + _LEAST_AHEAD_BYTES
        ahead = min(max(2 * held, _LEAST_AHEAD_BYTES), _MOST_AHEAD_BYTES) if is_next else 0
        _window.content = fetch(span.offset, span.size + ahead)
        _window.pack, _window.start, at = span.pack, span.offset, 0
    return _window.content[at : at + span.size]


def forget_read_ahead() -> None:
    """Have this thread fetch afresh, as what it holds has proved damaged."""
    _window.pack = ""
