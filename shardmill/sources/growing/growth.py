"""Putting pieces in place of the files that grow, reading no more of them than that takes."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import xxhash

from shardmill.base.disk import require_space, write_bytes
from shardmill.base.errors import Error, TransientError
from shardmill.base.file_state import settled_state, state_of
from shardmill.base.sizes import format_size
from shardmill.base.values import check_name
from shardmill.base.wording import first_few
from shardmill.content.store import Store, store_of
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import Piece, Pin
from shardmill.sources.fetching.mirrors import from_first_that_works
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.fetching.partial import discard
from shardmill.sources.fetching.ranges import RangesUnusable
from shardmill.sources.fetching.remote_file import RemoteFile
from shardmill.sources.fetching.spans import BothEnds
from shardmill.sources.growing.file_pieces import EDGE_BYTES, GrowingFile, HashedPiece, rules_of
from shardmill.sources.keeping.downloads import UNKNOWN_DIGEST, Content
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.plan import Listing, SourcePlan
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)

# Up to this size, a remote file is downloaded again and compared whole.
_SMALL_BYTES = 1_000_000


class Marks(Document):
    """A record with a hash of each growing file's state and pieces when it was last read."""

    marks: dict[str, str]


@dataclass
class Growth:
    """Cuts a plan's growing files into pieces. Without `obtainer` it only forecasts them."""

    plan: SourcePlan
    obtainer: Obtainer | None
    contents: dict[NeededFile, Content] = field(default_factory=dict)  # of the pieces at hand
    downloads: dict[NeededFile, Content] = field(default_factory=dict)
    _marks: dict[str, str] = field(default_factory=dict)

    def in_pieces(self) -> Listing:
        """The plan's listing, with each growing file's pieces in its place."""
        listing = self.plan.listing
        return [(placed, self._entry_in_pieces(placed, files)) for placed, files in listing]

    def save_marks(self) -> None:
        """Record what has been read, so that the next run reads only the files that change."""
        if self._marks and self._marks != self._last_marks:
            write_bytes(self._marks_path, Marks(marks=self._marks).to_bytes())

    @property
    def _marks_path(self) -> Path:
        return store_of(self.plan.project).folder / ".grown.json"

    @property
    def _store(self) -> Store | None:
        return self.obtainer.store if self.obtainer else None

    @cached_property
    def _last_marks(self) -> dict[str, str]:
        path = self._marks_path
        with suppress(OSError, Error):  # it only saves reading
            return Marks.from_bytes(path.read_bytes(), path.name).marks
        return {}

    def _entry_in_pieces(self, placed: PlacedEntry, files: list[NeededFile]) -> list[NeededFile]:
        _require_same_rules(placed, files)
        if not (placed.entry.grows and files):
            return files
        _require_one_that_can_grow(placed, files)
        pinned = self.plan.last_lock.entry(placed.split, placed.source)
        pins_of, prefix = (pinned.whole_files(), pinned.prefix) if pinned else ({}, "")
        found, waiting = [], []
        for file in files:
            if file.pin or not file.grows:
                found.append(file)
                continue
            pins = pins_of.get(prefix + file.name, [])
            pieces = self._pieces_of(f"{placed.split} {placed.source} {file.name}", file, pins)
            found += [self._needed(file, hashed, pins) for hashed in pieces]
            if rest := max((file.size or 0) - pieces[-1].end, 0):
                waiting.append(f"{file.address} ({format_size(rest)})")
        if waiting and (self.plan.is_update or not self._marks.items() <= self._last_marks.items()):
            log.warning(
                "The last record is not whole yet, and waits for its end: %s.",
                first_few(waiting, 3),
            )
        return found

    def _needed(self, whole: NeededFile, hashed: HashedPiece, pins: list[Pin]) -> NeededFile:
        """A piece as a file of its own, which is noted as at hand unless it must be obtained."""
        piece, content = hashed
        try:
            name = check_name(piece.name_in(whole.name))
        except ValueError:
            raise Error(f"{whole.address}: its name is too long for `grows`. Shorten it.") from None
        local = None if piece.number else whole.local
        file = replace(whole, name=name, size=content.size, piece=piece, local=local)
        pin = pins[piece.number] if piece.number < len(pins) else None
        if pin and pin.digest == content.digest and not whole.local:
            return replace(file, pin=pin)
        if content.digest == UNKNOWN_DIGEST:
            is_unsure = bool(pin and pin.size == content.size)
            file = replace(file, version=None if is_unsure else file.version)
            self.downloads[file] = content
        self.contents[file] = content
        return file

    def _pieces_of(self, key: str, file: NeededFile, pins: list[Pin]) -> list[HashedPiece]:
        """Find a file's pieces. It is read only if it has changed since the last mark."""
        rules = rules_of(file.entry)
        has_same_rules = bool(pins) and all(pin.piece and pin.piece.rules == rules for pin in pins)
        old = list(map(HashedPiece.of, pins)) if has_same_rules and not self.plan.force else []
        state = file.local.state if file.local else file.version
        is_known = old and state and self._last_marks.get(key) == _mark(state, old)
        if file.local:
            if is_known and self._are_kept(pins):
                pieces = old
            else:
                pieces, state = self._read_local(file, file.local.path, pins)
        elif is_known or (old and state and state == pins[-1].etag):
            pieces = old
        elif self.obtainer is None:
            return _forecast(file, old, rules)
        else:
            pieces, state = self._read_remote(self.obtainer, file, pins, by_edges=bool(old))
            pieces[-1] = HashedPiece(pieces[-1].piece, replace(pieces[-1].content, version=state))
        if has_same_rules:
            _warn_if_rewritten(file, pins, pieces)
        self._marks[key] = _mark(state or "", pieces)
        return pieces

    def _are_kept(self, pins: list[Pin]) -> bool:
        """Whether the store has all these pieces. A dry run has no store, and takes it so."""
        store = self._store
        return store is None or all(store.has(pin.md5, pin.digest) for pin in pins)

    def _read_local(
        self, file: NeededFile, path: str, pins: list[Pin]
    ) -> tuple[list[HashedPiece], str]:
        """The pieces of the file at `path`, and the state in which it was read."""
        store, started = self._store, time.time_ns()
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise Error(f"{file.address} was removed while it was being read. Run again.") from None
        try:
            status = os.fstat(descriptor)
            growing = GrowingFile(
                file,
                self.plan.params,
                store,
                lambda offset, size: os.pread(descriptor, size, offset),
                status.st_size,
            )
            pieces = growing.pieces(pins)
            was_written = state_of(os.fstat(descriptor)) != state_of(status)
            if was_written and not growing.still_holds(pieces):
                raise TransientError(f"{file.address} was rewritten while it was being read.")
        finally:
            os.close(descriptor)
        return pieces, settled_state(status, started)

    def _read_remote(
        self, obtainer: Obtainer, file: NeededFile, pins: list[Pin], by_edges: bool
    ) -> tuple[list[HashedPiece], str | None]:
        """The pieces of a remote file, and the version that was read.

        Only a file that has become longer can pass by its edges.
        """
        if by_edges and _SMALL_BYTES < pins[-1].end < (file.size or 0):
            read = partial(self._read_both_ends, obtainer.store, file, pins)
            with suppress(RangesUnusable):
                if pieces := with_retries(
                    partial(from_first_that_works, file, obtainer.project.root, read)
                ):
                    self.downloads[file] = Content(UNKNOWN_DIGEST, (file.size or 0) - pins[-1].end)
                    return pieces, file.version
        with self._downloaded(obtainer, file) as (path, version):
            return self._read_local(file, path, pins)[0], version

    @contextmanager
    def _downloaded(self, obtainer: Obtainer, file: NeededFile) -> Iterator[tuple[str, str | None]]:
        """The whole file and its version. Only its pieces are to be kept."""
        store = obtainer.store
        if obtainer.params.runtime.offline:
            contents, _ = obtainer.obtain([file])
            with store.reading(contents[file].md5) as placed:
                yield placed, None
            return
        path = obtainer.downloads.partial(file.key)
        self.downloads[file] = with_retries(partial(obtainer.fetcher.download, file, path))
        yield str(path), self.downloads[file].version
        discard(path)

    def _read_both_ends(
        self, store: Store, file: NeededFile, pins: list[Pin], remote: RemoteFile
    ) -> list[HashedPiece] | None:
        size, start = file.size or 0, pins[-1].end - EDGE_BYTES
        require_space(store.folder, 2 * (size - start), f"downloading {file.address}")
        with tempfile.TemporaryFile(dir=store.folder / "incoming") as sparse:
            ends = BothEnds(remote, sparse.fileno(), start, size)
            growing = GrowingFile(file, self.plan.params, store, ends.read, size)
            return growing.pieces_by_edges(pins)


def _require_same_rules(placed: PlacedEntry, files: list[NeededFile]) -> None:
    rules = (file.piece.rules for file in files if file.is_appended and file.piece)
    if any(pinned != rules_of(placed.entry) for pinned in rules):
        raise Error(
            f"{placed.place}: its pieces were pinned under another `format` or other "
            "`options`. Run `shardmill refresh`, which needs the network to cut them anew."
        )


def _require_one_that_can_grow(placed: PlacedEntry, files: list[NeededFile]) -> None:
    if any(file.piece or file.grows for file in files):
        return
    if placed.entry.options.unit == "file":
        cause = "`unit: file` makes one row of a whole file. Remove one of the two"
    else:
        cause = f"by its name {files[0].name} is not. Set `format`, or remove `grows`"
    raise Error(
        f"{placed.place}: `grows` is for uncompressed CSV, TSV, JSON Lines, and text by "
        f"the line or paragraph, and {cause}."
    )


def _warn_if_rewritten(file: NeededFile, pins: list[Pin], pieces: list[HashedPiece]) -> None:
    held = {(hashed.piece.number, hashed.content.digest) for hashed in pieces}
    lost = (p.piece for p in pins if p.piece and (p.piece.number, p.digest) not in held)
    if piece := next(lost, None):
        log.warning(
            "%s was not only appended to, so it is read again from line %s.",
            file.address, f"{piece.line:,}",
        )  # fmt: skip


def _mark(state: str, pieces: Sequence[HashedPiece]) -> str:
    stored = [(hashed.content.digest, hashed.piece.rules) for hashed in pieces]
    return xxhash.xxh3_128_hexdigest(repr((state, stored)).encode())


def _forecast(file: NeededFile, old: list[HashedPiece], rules: str) -> list[HashedPiece]:
    """The pieces that a remote file is expected to have, by its size alone."""
    if not old or (file.size is not None and file.size < old[-1].end):
        return [HashedPiece(Piece(rules=rules, edges=""), Content(UNKNOWN_DIGEST, file.size or 0))]
    (last, content), end = old[-1], old[-1].end
    if file.size in (None, end):
        return [*old[:-1], HashedPiece(last, replace(content, digest=UNKNOWN_DIGEST))]
    piece = Piece(number=len(old), offset=end, line=last.line + last.lines, rules=rules, edges="")
    return [*old, HashedPiece(piece, Content(UNKNOWN_DIGEST, (file.size or 0) - end))]
