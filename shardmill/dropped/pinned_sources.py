"""Reading a revision's sources again, from this machine or from the DVC remote."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from io import BufferedReader, BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, get_args

from shardmill.base.digests import digest_of
from shardmill.base.errors import Error
from shardmill.base.git import commit_of
from shardmill.base.remarks import collecting
from shardmill.content.migration import load_pins
from shardmill.content.packs import read_ahead, read_span
from shardmill.formats.corrections import PLAIN_LAYOUT, corrected_since
from shardmill.formats.dvc_files import object_key
from shardmill.formats.manifest import File, Generation, ReadAs, SourceRecord
from shardmill.formats.sources_lock import SourcesLock, Span, file_of
from shardmill.params.options import Format, Options
from shardmill.params.sections import WITHHELD
from shardmill.project import DOWNLOADS, SOURCES_LOCK, STORE, Project
from shardmill.readers.dispatch import opened_file, read_files, stored_file
from shardmill.readers.input_file import InputFile, RangedStream
from shardmill.readers.layouts.kinds import ARCHIVES
from shardmill.readers.reading import BadRecord, Chunk, Reading, Source
from shardmill.revisions.revision import Revision
from shardmill.shards.generation_inputs import EntryFiles, sources_of_entry
from shardmill.sources.listing.placement import LockedEntry, LockedFile, locked_files
from shardmill.storage.interface import MissingObject

_CHUNK_BYTES = 1_000_000
_MOST_FETCHED_WHOLE = 32_000_000  # a larger file is read in ranges, as far as it is needed
# The parts of a build that have a say in positions.
_READERS = {*get_args(Format), *ARCHIVES, "grouping", PLAIN_LAYOUT}


class Unavailable(Error):
    """A source cannot be read as the build read it."""


class PinnedSources:
    """The sources of a revision that has a record of dropped rows."""

    def __init__(self, revision: Revision) -> None:
        self._revision, self._objects = revision, revision.objects
        self.read_as = revision.manifest.read_as or ReadAs(entries={}, types={}, hidden=())
        self._entries, self._grouped = cache(self._lock_entries), cache(self._group)

    def read(
        self, split: str, generation: Generation, record: SourceRecord
    ) -> Generator[Chunk | BadRecord, None, None]:
        """Yield a source's chunks and bad records, at the positions that they had in the build."""
        self._require_same_readers(generation)
        with self._explaining(f"{split}/{record.name}"), TemporaryDirectory() as scratch:
            source, files = self._find(split, record)
            reading = Reading(source, {}, self.read_as.types, _CHUNK_BYTES, Path(scratch))
            items = iter(read_files(files, reading))
            while True:
                with collecting():  # the build has said what it found
                    item = next(items, None)
                if item is None:
                    return
                yield item

    def _require_same_readers(self, generation: Generation) -> None:
        numbers = generation.built_from.corrections if generation.built_from else {}
        if parts := [part for part in corrected_since(numbers, {}) if part in _READERS]:
            raise Unavailable(
                f"The reading of {parts[0]} has been corrected since {self._revision.name} was "
                "built, so its positions may mean other rows. Refresh, or use that release."
            )

    @contextmanager
    def _explaining(self, source: str) -> Iterator[None]:
        try:
            yield
        except MissingObject:
            remedy = "Run `dvc push` where it was built, unless `shardmill gc` has removed it."
            raise Unavailable(
                f"The source {source} is neither on this machine nor on the DVC remote. "
                f"{WITHHELD if self.read_as.hidden else remedy}"
            ) from None

    def _find(self, split: str, record: SourceRecord) -> tuple[Source, dict[str, InputFile]]:
        for number, (entry, files) in enumerate(self._entries(split)):
            if all(n in files and files[n].digest == d for n, d in record.digests.items()):
                source = self._grouped(split, number).get(record.name)
                if source and record.digests.keys() == set(source.files):
                    return source, {n: self._input(entry.options, files[n]) for n in source.files}
        raise Unavailable(
            f"{SOURCES_LOCK} no longer pins {split}/{record.name} as this build read it. Build "
            "again, or name a published revision."
        )

    def _group(self, split: str, number: int) -> dict[str, Source]:
        entry, _ = self._entries(split)[number]
        files = EntryFiles(entry, partial(self._input, entry.options))
        with collecting(), TemporaryDirectory() as scratch:
            return {s.name: s for s in sources_of_entry(entry, files, Path(scratch))}

    def _lock_entries(self, split: str) -> list[tuple[LockedEntry, dict[str, LockedFile]]]:
        """Each entry of a split, with its files by name."""
        entries, settings = [], self.read_as.entries.get(split, ())
        for pinned, keys in zip(self._lock.splits.get(split, ()), settings, strict=False):
            files = locked_files(pinned, split, Path(DOWNLOADS))
            options = Options.model_validate(keys.get("options", {}))
            entry = LockedEntry(split, keys.get("format"), options, files)
            entries.append((entry, {file.name: file for file in files}))
        return entries

    @cached_property
    def _lock(self) -> SourcesLock:
        """The lock of its commit or tag. That of the workspace may have moved on."""
        revision, repository = self._revision, self._revision.repository
        commit = revision.commit or (revision.tag and commit_of(repository.folder, revision.tag))
        if not commit:
            return load_pins(Project(repository.folder))
        if not (content := repository.lock_at(commit, SOURCES_LOCK)):
            return SourcesLock.empty()
        return SourcesLock.from_bytes(content, f"{SOURCES_LOCK} at {revision.name}")

    def _input(self, options: Options, file: LockedFile) -> InputFile:
        name = file_of(file.name, file.piece)
        if not file.span and (path := self._local_path(self._address(file))):
            return stored_file(name, path, options, file.size)
        return opened_file(name, partial(self._open, file), options, file.size)

    def _open(self, file: LockedFile) -> IO[bytes]:
        address, remote = self._address(file), self._objects.remote
        if file.span and (path := self._local_path(address)):
            return _checked(file, read_span(path, file.span))
        if not file.span and file.size <= _MOST_FETCHED_WHOLE:
            return self._objects.path(File(path=file.path, md5=address, size=file.size)).open("rb")
        if remote is None:
            raise MissingObject(file.path)
        fetch = partial(remote.read, address)
        if file.span:
            return _checked(file, read_ahead(fetch, file.span))

        def read(offset: int, size: int) -> bytes:
            return read_ahead(fetch, Span(address, offset, size))

        return BufferedReader(RangedStream(read, file.size))

    def _address(self, file: LockedFile) -> str:
        """A lock of 0.2.0 has no MD5s, which DVC's listing of the downloads then gives."""
        if address := file.md5 or self._listing.get(file.path.removeprefix(f"{DOWNLOADS}/")):
            return address
        raise MissingObject(file.path)

    @cached_property
    def _listing(self) -> dict[str, str]:
        address = self._revision.outs.get(DOWNLOADS)
        return self._objects.listing(address, DOWNLOADS) if address else {}

    def _local_path(self, address: str) -> Path | None:
        workspace, key = self._objects.workspace, object_key(address)
        folders = filter(None, [self._objects.dvc_cache, workspace and workspace / STORE])
        return next((folder / key for folder in folders if os.path.isfile(folder / key)), None)


def _checked(file: LockedFile, content: bytes) -> BytesIO:
    if digest_of(content) != file.digest:
        raise Error(
            f"{file.name} does not match its pin, as it was read from {file.path}. Run `shardmill "
            "verify --remote --repair` in a project that has a good copy."
        )
    return BytesIO(content)
