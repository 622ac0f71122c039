"""Listing the files that each entry stands for."""

import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from posixpath import basename
from typing import TYPE_CHECKING

from shardmill.base.errors import Error, suggest
from shardmill.base.values import check_name
from shardmill.formats.sources_lock import Pin, SourcesLock
from shardmill.params.addresses import (
    HubAddress,
    file_name,
    is_bucket,
    is_remote,
    local_path,
    reveal,
    scheme_of,
)
from shardmill.project import Project
from shardmill.readers.layouts.kinds import is_table_log
from shardmill.sources.fetching.mirrors import from_first_that_works
from shardmill.sources.fetching.remote_file import CONNECTIONS
from shardmill.sources.keeping.downloads import Downloads
from shardmill.sources.listing import local
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.storage.retry import with_retries

if TYPE_CHECKING:
    from shardmill.sources.hub.chosen_files import HubListings

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"(?i)\.(?!(php|aspx?|ashx|jsp|cgi|cfm|do|action)$)[a-z][\w-]*$")


@dataclass(frozen=True)
class Lister:
    """Finds the files of entries. Only an update asks a server about one that is pinned."""

    project: Project
    lock: SourcesLock
    downloads: tuple[Downloads, ...]
    is_update: bool
    is_offline: bool
    force: bool
    # The absolute paths of local files that are behind the lock, and keep their pins.
    paths_read_from_remote: frozenset[str] = frozenset()

    @cached_property
    def _hub(self) -> "HubListings":
        from shardmill.sources.hub.chosen_files import HubListings

        return HubListings()

    def list_files(self, entries: list[PlacedEntry]) -> list[list[NeededFile]]:
        with ThreadPoolExecutor(CONNECTIONS, "list") as pool:
            found = list(pool.map(self._entry_files, entries))
        _check_overlap(entries, found)
        return found

    def _entry_files(self, placed: PlacedEntry) -> list[NeededFile]:
        """List an entry's files, in all of its roles."""
        is_pinned = self.lock.entry(placed.split, placed.source) is not None
        files = []
        try:
            for role, address in placed.entry.addresses.items():
                listing = self._remote if is_remote(address) else self._local
                found = listing(placed, role, address)
                if not found:
                    # An empty folder may fill later, but a new pattern without a match is a slip.
                    if not is_pinned and (
                        is_remote(address) or local.is_glob(self.project, address)
                    ):
                        raise Error(f"no file matches {address}. Check the address.")
                    log.warning("%s: %s holds no files.", placed.place, address)
                files += found
            _check_names(placed, files)
        except Error as error:
            raise Error(f"{placed.place}: {error}") from None
        return files

    def _local(self, placed: PlacedEntry, role: str | None, address: str) -> list[NeededFile]:
        new = partial(NeededFile, placed.split, placed.entry, role)
        listed = local.list_files(self.project, address, self.paths_read_from_remote)
        files = [new(file.name, file.address, size=file.size, local=file) for file in listed]
        if self.paths_read_from_remote and (pinned := self.lock.entry(placed.split, placed.source)):
            start, kept = pinned.prefix + placed.folder_of(role), partial(new, is_behind=True)
            files += [
                kept(pin.name.removeprefix(start), pin.address, pin, pin.size, piece=pin.piece)
                for pin in pinned.files
                if pin.role == role
                and os.path.abspath(local_path(self.project.root, pin.address))
                in self.paths_read_from_remote
            ]
        return files

    def _remote(self, placed: PlacedEntry, role: str | None, address: str) -> list[NeededFile]:
        """The files at a remote address: as they are pinned, or as the server lists them now."""
        new = partial(NeededFile, placed.split, placed.entry, role)
        pinned = self.lock.entry(placed.split, placed.source)
        own = [pin for pin in pinned.files if pin.role == role] if pinned else []
        pins = {pin.address: pin for pin in own if not pin.is_appended}
        start = pinned.prefix + placed.folder_of(role) if pinned else ""
        if pinned and self._keeps_to_pins(placed, address, own):
            return [
                _as_pinned(new(pin.name.removeprefix(start), pin.address, size=pin.size), pin)
                for pin in own
            ]
        url = reveal(address)
        if scheme_of(url) == "hf":
            return self._on_the_hub(new("", address), pins)
        if is_bucket(url) and not self.is_offline:
            files = self._in_bucket(new(file_name(url), address))
        else:
            files = [self._on_the_web(new(file_name(url), address), pins.get(address), start)]
        return [self._pinned_if_unchanged(file, pins.get(file.address)) for file in files]

    def _keeps_to_pins(self, placed: PlacedEntry, address: str, pins: list[Pin]) -> bool:
        """Whether the pins of a remote address stand, so that its server is not asked."""
        if placed.entry.checksum and any(pin.piece for pin in pins):
            return False  # a checksum has been declared for a file that was pinned in pieces
        if self.is_offline or not self.is_update:
            return True
        # A declared checksum leaves the server nothing new to offer.
        names = {pin.address: pin.name for pin in pins if not pin.is_appended}
        return list(names) == [address] and bool(placed.entry.declared(basename(names[address])))

    def _on_the_hub(self, whole: NeededFile, pins: dict[str, Pin]) -> list[NeededFile]:
        if self.is_offline:
            raise Error(f"{whole.address} is not pinned yet. Turn runtime.offline off once.")
        by_path = {HubAddress.parse(address).path: pin for address, pin in pins.items()}
        files = [
            self._pinned_if_unchanged(file, by_path.get(HubAddress.parse(file.address).path))
            for file in self._hub.files(whole)
        ]
        # A commit that changes none of these files leaves the lock at the one that it has.
        kept = [replace(file, address=file.pin.address) for file in files if file.pin]
        return kept if len(kept) == len(files) == len(pins) else files

    def _in_bucket(self, whole: NeededFile) -> list[NeededFile]:
        from shardmill.sources.fetching.bucket_origin import list_objects

        try:
            objects = with_retries(partial(list_objects, whole.address, whole.entry))
        except Error:
            # Mirrors cannot be listed, but they can stand in for a single object.
            if whole.entry.mirrors and "." in whole.name and not set("*?[") & set(whole.name):
                return [whole]
            raise
        return [
            replace(whole, name=name, address=address, size=stamp.size, version=stamp.version)
            for name, address, stamp in objects
        ]

    def _on_the_web(self, file: NeededFile, pin: Pin | None, start: str) -> NeededFile:
        """The file with the size and version that its server gives, where those are needed.

        An address such as /download?id=3 takes the name that it was pinned or is served by.
        """
        is_named = _FILE_NAME.search(file.name) or _has_own_checksum(file)
        if pin and not is_named:
            file, is_named = replace(file, name=pin.name.removeprefix(start)), True
        if self.is_offline or (is_named and not self.is_update):
            return file
        etag = pin.etag if pin else None
        ask = partial(
            from_first_that_works, file, self.project.root, lambda place: place.stamp(etag)
        )
        try:
            stamp = ask() if file.declared else with_retries(ask)
        except Error:
            if file.declared:
                return file  # only its size was needed, and a store may have the file
            raise
        name = file.name if is_named else stamp.name or file.name
        return replace(file, name=name, size=stamp.size, version=stamp.lasting_version)

    def _pinned_if_unchanged(self, file: NeededFile, pin: Pin | None) -> NeededFile:
        """The file with its pin, if the server shows that it has not changed."""
        if file.grows or (pin and pin.piece):
            return file  # its pieces are compared later
        if pin is None or self.force or file.version is None or file.size not in (None, pin.size):
            return file
        # A file that was only touched keeps its line in the lock; the store has its new version.
        earlier = (folder.recall(file.key) for folder in self.downloads)
        is_same = file.version == pin.etag or any(
            seen and (seen.version, seen.digest) == (file.version, pin.digest) for seen in earlier
        )
        return _as_pinned(file, pin) if is_same else file


def _has_own_checksum(file: NeededFile) -> bool:
    return isinstance(file.entry.checksum, dict) and file.name in file.entry.checksum


def _as_pinned(file: NeededFile, pin: Pin) -> NeededFile:
    """The file with its pin, unless another checksum is declared, which asks for other content."""
    if file.declared in (None, pin.digest, pin.checksum):
        return replace(file, pin=pin, size=pin.size, piece=pin.piece)
    return replace(file, size=None)


def _check_names(placed: PlacedEntry, files: list[NeededFile]) -> None:
    for file in files:
        try:
            check_name(file.name)
            file.address.encode()
        except ValueError as error:
            raise Error(f"{file.address!r} cannot be a source: {error}. Rename it.") from None
    checksum, names = placed.entry.checksum, {file.name for file in files}
    if isinstance(checksum, str) and len(files) > 1:
        raise Error(
            f"one checksum cannot cover {len(files):,} files. "
            f"Give one for each, as in `checksum: {{{files[0].name}: sha256:...}}`."
        )
    if isinstance(checksum, dict) and (stray := sorted(checksum.keys() - names)):
        hint = suggest(stray[0], sorted(names)[:20])
        raise Error(f"checksum names {stray[0]}, which is not among its files. {hint}")


def _check_overlap(entries: list[PlacedEntry], found: list[list[NeededFile]]) -> None:
    """Refuse a file that is named twice, unless each entry reads another part of it."""
    readers: dict[str, list[tuple[PlacedEntry, str | None]]] = {}
    for placed, files in zip(entries, found, strict=True):
        for file in (file for file in files if not (is_table_log(file.name) or file.is_appended)):
            earlier = readers.setdefault(file.local.path if file.local else file.address, [])
            for other, role in earlier:
                if other is placed:
                    raise Error(
                        f"{placed.place}: {file.address} matches both {role} and {file.role}. "
                        "Narrow the patterns."
                    )
                if (other.split, other.entry.options) == (placed.split, placed.entry.options):
                    raise Error(
                        f"{placed.place}: {file.address} is already in sources.{other.split}"
                        f"[{other.position}], so its rows would come twice. Narrow or remove one."
                    )
            earlier.append((placed, file.role))
