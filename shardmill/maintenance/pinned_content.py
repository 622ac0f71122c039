"""Finding the bytes of pinned local files: in the stores, in DVC's cache or on its remote."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from shardmill.base.disk import replacing
from shardmill.base.errors import Error
from shardmill.base.git import attempt, read_blobs
from shardmill.content.migration import find_md5s
from shardmill.content.packs import forget_read_ahead, read_ahead, read_span
from shardmill.content.store import store_of
from shardmill.formats.dvc_files import (
    LISTING_SUFFIX,
    encode_listing,
    md5_of_file,
    object_key,
    read_addresses,
)
from shardmill.formats.sources_lock import SourcesLock, Span
from shardmill.params.sections import WITHHELD, Params
from shardmill.project import DOWNLOADS, SOURCES_LOCK, Project
from shardmill.revisions.resolve import open_repository
from shardmill.revisions.streaming import hash_object
from shardmill.sources.keeping.downloads import Downloads
from shardmill.sources.keeping.stale import StaleFile
from shardmill.sources.keeping.tracked import added_to_dvc
from shardmill.sources.keeping.versions import holds, local_pins, named_among, pieces_of
from shardmill.storage.interface import MissingObject


class PinnedContent:
    """Writes out the pinned versions of local files, once `locate` has looked them up."""

    def __init__(self, project: Project, params: Params) -> None:
        self._project, self._params, self._store = project, params, store_of(project)
        self._shared = Downloads.shared(project, params)
        self._objects = open_repository(project.root).objects()
        if params.runtime.offline and "://" in getattr(self._objects.remote, "url", ""):
            self._objects = replace(self._objects, remote=None)
        self._md5s: dict[str, str] = {}  # by SHA-256
        self._spans: dict[str, Span] = {}  # by SHA-256, of the files that lie in packs
        self._links: dict[tuple[str, str], str] = {}  # by path and SHA-256

    def locate(self, files: Sequence[StaleFile]) -> None:
        """Find the pins of these versions, in the latest lock that has each."""
        wanted = {digest for file in files for *_, digest in pieces_of(file.version)}
        left, locks = set(wanted), self._locks()
        while left and (lock := next(locks, None)) is not None:
            pins = {
                (split, pin["name"]): (path, pin)
                for path, split, pieces in local_pins(self._project, lock)
                for pin in pieces
            }
            found = {name: pair for name, pair in pins.items() if pair[1]["digest"] in left}
            if found and b'"packs"' in lock:
                self._note_spans(lock, left)
            for (split, _), (path, pin) in found.items():
                if link := pin.get("link"):
                    self._links[path, pin["digest"]] = pins[split, link][0]
                if md5 := pin.get("md5"):
                    self._md5s[pin["digest"]] = md5
                left.discard(pin["digest"])
        if unknown := wanted - self._md5s.keys():
            self._md5s |= find_md5s(self._project, unknown, self._read_listing)

    def _note_spans(self, lock: bytes, digests: set[str]) -> None:
        with suppress(Error):  # a lock that was committed damaged
            for stored in SourcesLock.from_bytes(lock, SOURCES_LOCK).objects():
                spans = stored.spans()
                self._spans |= {p.digest: s for p, s in spans if s and p.digest in digests}

    def grouped(self, files: Sequence[StaleFile]) -> list[list[StaleFile]]:
        """Group the files by the pack that they lie in, in its order. Any other is alone."""
        alone, packed = [], defaultdict(list)
        for file in files:
            if span := self._spans.get(pieces_of(file.version)[0][-1]):
                packed[span.pack].append((span.offset, file.path, file))
            else:
                alone.append([file])
        return alone + [[file for *_, file in sorted(own)] for own in packed.values()]

    def link_of(self, file: StaleFile) -> str | None:
        """The path of the other source that the file was a link to."""
        return self._links.get((file.path, pieces_of(file.version)[0][-1]))

    def write(self, file: StaleFile, target: Path) -> None:
        """A copy, never a link: the user may edit it. A damaged one here yields to the remote's."""
        for is_local_trusted in (True, False):
            with target.open("wb") as out:
                for _, lead, digest in pieces_of(file.version):
                    with _without_lead(out, lead, target.parent) as piece:
                        if is_local_trusted and (stored := self._stored(digest)):
                            _append(stored, piece)
                        elif span := self._spans.get(digest):
                            piece.write(self._unpack(span, file.path, is_local_trusted))
                        else:
                            self._fetch(self._md5s.get(digest), file.path, piece, is_local_trusted)
            if holds(target, file.version):
                return
            forget_read_ahead()
        raise Error(
            f"The DVC remote's copy of {file.path} is damaged. Run `shardmill verify --remote "
            "--repair` in a copy of the project that has the file."
        )

    def restore_companions(self) -> None:
        """What `dvc add` tracks beside the sources, such as notes, must not drop out of it."""
        absent = {}
        for added in added_to_dvc(self._project, self._params):
            outs = read_addresses((self._project / added).read_bytes(), added)
            for name, address in outs.items():
                folder = Path(added).parent / name
                if not address.endswith(LISTING_SUFFIX):
                    continue
                for below, md5 in self._listing(address, name).items():
                    if not (self._project / (path := f"{folder}/{below}")).exists():
                        absent[path] = md5
        for path in absent.keys() - named_among(self._project, self._params, absent):
            self._restore(absent[path], self._project / path)

    def _restore(self, md5: str, path: Path) -> None:
        with replacing(path) as temporary:
            with temporary.open("wb") as out:
                self._fetch(md5, str(path), out, True)
            if md5_of_file(temporary) != md5:
                raise Error(f"DVC's copy of {path} is damaged. Put the file there yourself.")

    def _locks(self) -> Iterator[bytes]:
        """sources.lock as it is on disk, and then as it was committed."""
        root = self._project.root
        if (root / SOURCES_LOCK).exists():
            yield (root / SOURCES_LOCK).read_bytes()
        commits = attempt(root, "rev-list", "--full-history", "HEAD", "--", SOURCES_LOCK) or ""
        for commit in commits.split():
            yield read_blobs(root, [f"{commit}:./{SOURCES_LOCK}"])[0] or b""

    def _read_listing(self, address: str) -> bytes:
        return encode_listing(self._listing(address, DOWNLOADS))

    def _listing(self, address: str, name: str) -> dict[str, str]:
        try:
            return self._objects.listing(address, name)
        except MissingObject as error:
            if type(error) is not MissingObject:
                raise  # the remote cannot be asked, which has a remedy of its own
            return {}

    def _stored(self, digest: str) -> str | None:
        if (md5 := self._md5s.get(digest)) and self._store.is_here(md5):
            return self._store.path(md5)
        shared = self._shared and self._shared.path(digest)
        return shared if shared and os.path.isfile(shared) else None

    def _fetch(self, md5: str | None, name: str, out: BinaryIO, is_local_trusted: bool) -> None:
        cache, remote = self._objects.dvc_cache, self._objects.remote
        if md5 and cache and is_local_trusted and (cached := cache / object_key(md5)).is_file():
            return _append(cached, out)
        try:
            if md5 and remote:
                hash_object(remote, md5, out)
                return None
        except MissingObject as error:
            raise self._absent(name, error) from None
        raise self._absent(name)

    def _unpack(self, span: Span, name: str, is_local_trusted: bool) -> bytes:
        cache, remote = self._objects.dvc_cache, self._objects.remote
        here = [
            self._store.path(span.pack),
            *([f"{cache}/{object_key(span.pack)}"] if cache else []),
        ]
        if is_local_trusted and (path := next(filter(os.path.isfile, here), None)):
            return read_span(path, span)
        if remote is None:
            raise self._absent(name)
        try:
            return read_ahead(partial(remote.read, span.pack), span)
        except MissingObject as error:
            raise self._absent(name, error) from None

    def _absent(self, name: str, error: MissingObject | None = None) -> Error:
        cause = "the DVC remote lacks it" if self._objects.remote else "DVC has no remote to ask"
        cause = str(error).rstrip(".") if error else cause
        if self._params.withholds_sources:
            return Error(
                f"{name} is not on this machine. {WITHHELD} Bring the file from a copy of the "
                "project that has it, or set that key and refresh there. Then pull again."
            )
        return Error(
            f"{name} is not on this machine, and {cause}. Run `shardmill refresh` or `dvc push` "
            "in a copy of the project that has the file, with a default remote, and pull again."
        )


@contextmanager
def _without_lead(out: BinaryIO, lead: int, folder: Path) -> Iterator[BinaryIO]:
    """Where to write a piece of a growing file, so that `out` does not get its header again."""
    if not lead:
        yield out
        return
    with tempfile.TemporaryFile(dir=folder) as piece:
        yield piece
        piece.seek(lead)
        shutil.copyfileobj(piece, out)


def _append(source: Path | str, out: BinaryIO) -> None:
    with open(source, "rb") as file:
        shutil.copyfileobj(file, out)
