"""Putting pieces in place of the files that grow, reading no more of them than that takes."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import xxhash

from shardmill.base.disk import require_space, write_bytes
from shardmill.base.errors import Error, TransientError
from shardmill.base.file_state import settled_state, state_of
from shardmill.base.sizes import format_size
from shardmill.base.values import check_name
from shardmill.base.wording import first_few
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import Piece, Pin
from shardmill.jobs.runner import Runner
from shardmill.sources.fetching.fetch import Fetcher
from shardmill.sources.fetching.mirrors import from_first_that_works
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.fetching.partial import discard
from shardmill.sources.fetching.ranges import RangesUnusable
from shardmill.sources.fetching.remote_file import RemoteFile
from shardmill.sources.fetching.spans import BothEnds
from shardmill.sources.growing.file_pieces import EDGE_BYTES, CutPiece, GrowingFile, rules_of
from shardmill.sources.keeping.store import UNKNOWN_DIGEST, Content
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)

# Up to this size, a remote file is downloaded again and compared whole.
_SMALL_BYTES = 1_000_000


class Followed(Document):
    """For each growing file, a mark of its state and its pieces when it was last read."""

    marks: dict[str, str]


@dataclass
class Growth:
    """`contents` has the pieces that need no obtaining, and `fetched` what was downloaded."""

    obtainer: Obtainer
    runner: Runner
    is_looking: bool
    force: bool
    dry_run: bool
    contents: dict[NeededFile, Content] = field(default_factory=dict)
    fetched: dict[NeededFile, Content] = field(default_factory=dict)
    _marks: dict[str, str] = field(default_factory=dict)

    def in_pieces(
        self, entries: Sequence[PlacedEntry], listed: list[list[NeededFile]]
    ) -> list[list[NeededFile]]:
        found = list(map(self._entry_in_pieces, entries, listed))
        if self._marks and not self.dry_run and self._marks != self._last_marks:
            marks = Followed(marks=self._marks)
            write_bytes(self.obtainer.store.folder / ".grown.json", marks.to_bytes())
        return found

    @cached_property
    def _last_marks(self) -> dict[str, str]:
        path = self.obtainer.store.folder / ".grown.json"
        with suppress(OSError, Error):  # it only saves reading
            return Followed.from_bytes(path.read_bytes(), path.name).marks
        return {}

    def _entry_in_pieces(self, placed: PlacedEntry, wants: list[NeededFile]) -> list[NeededFile]:
        entry = placed.entry
        if any(w.is_appended and w.piece and w.piece.rules != rules_of(entry) for w in wants):
            raise Error(
                f"{placed.place}: its pieces were pinned under another `format` or other "
                "`options`. Run `shardmill refresh`, which needs the network to cut them anew."
            )
        if not (entry.grows and wants):
            return wants
        if not any(want.piece or want.grows for want in wants):
            cause = (
                "`unit: file` makes one row of a whole file. Remove one of the two"
                if entry.options.unit == "file"
                else f"by its name {wants[0].name} is not. Set `format`, or remove `grows`"
            )
            raise Error(
                f"{placed.place}: `grows` is for uncompressed CSV, TSV, JSON Lines, and text by "
                f"the line or paragraph, and {cause}."
            )
        pinned = self.obtainer.lock.entry(placed.split, placed.source)
        files, prefix = (pinned.whole_files(), pinned.prefix) if pinned else ({}, "")
        found, waiting = [], []
        for want in wants:
            if want.pin or not want.grows:
                found.append(want)
                continue
            pins = files.get(prefix + want.name, [])
            cuts = self._follow(f"{placed.split} {placed.source} {want.name}", want, pins)
            found += [self._needed(want, cut, pins) for cut in cuts]
            if rest := max((want.size or 0) - cuts[-1].end, 0):
                waiting.append(f"{want.address} ({format_size(rest)})")
        if waiting and (self.is_looking or not self._marks.items() <= self._last_marks.items()):
            log.warning(
                "The last record is not whole yet, and waits for its end: %s.",
                first_few(waiting, 3),
            )
        return found

    def _needed(self, whole: NeededFile, cut: CutPiece, pins: list[Pin]) -> NeededFile:
        piece, content = cut
        try:
            name = check_name(piece.name_in(whole.name))
        except ValueError:
            raise Error(f"{whole.address}: its name is too long for `grows`. Shorten it.") from None
        local = None if piece.number else whole.local
        want = replace(whole, name=name, size=content.size, piece=piece, local=local)
        pin = pins[piece.number] if piece.number < len(pins) else None
        if pin and pin.digest == content.digest and not whole.local:
            return replace(want, pin=pin)
        if content.digest == UNKNOWN_DIGEST:
            is_unsure = bool(pin and pin.size == content.size)
            want = replace(want, version=None if is_unsure else want.version)
            self.fetched[want] = content
        self.contents[want] = content
        return want

    def _follow(self, key: str, want: NeededFile, pins: list[Pin]) -> list[CutPiece]:
        rules, store = rules_of(want.entry), self.obtainer.store
        is_cut = bool(pins) and all(pin.piece and pin.piece.rules == rules for pin in pins)
        old = list(map(CutPiece.of, pins)) if is_cut and not self.force else []
        state = want.local.state if want.local else want.version
        is_known = old and state and self._last_marks.get(key) == _mark(state, old)
        if want.local:
            if is_known and (self.dry_run or all(store.has(pin.digest) for pin in pins)):
                cuts = old
            else:
                cuts, state = self._read_local(want, want.local.path, pins)
        elif is_known or (old and state and state == pins[-1].etag):
            cuts = old
        elif self.dry_run:
            return _foreseen(want, old, rules)
        else:
            cuts, state = self._read_remote(want, pins, by_edges=bool(old))
            cuts[-1] = CutPiece(cuts[-1].piece, replace(cuts[-1].content, version=state))
        held = {(cut.piece.number, cut.content.digest) for cut in cuts}
        lost = (p.piece for p in pins if p.piece and (p.piece.number, p.digest) not in held)
        if is_cut and (piece := next(lost, None)):
            log.warning(
                "%s was not only appended to, so it is read again from line %s.",
                want.address, f"{piece.line:,}",
            )  # fmt: skip
        self._marks[key] = _mark(state or "", cuts)
        return cuts

    def _read_local(
        self, want: NeededFile, path: str, pins: list[Pin]
    ) -> tuple[list[CutPiece], str]:
        store, started = None if self.dry_run else self.obtainer.store, time.time_ns()
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise Error(f"{want.address} was removed while it was being read. Run again.") from None
        try:
            status = os.fstat(descriptor)
            file = GrowingFile(
                want,
                self.obtainer.params,
                store,
                lambda offset, size: os.pread(descriptor, size, offset),
                status.st_size,
            )
            cuts = file.pieces(pins)
            if state_of(os.fstat(descriptor)) != state_of(status) and not file.still_holds(cuts):
                raise TransientError(f"{want.address} was rewritten while it was being read.")
        finally:
            os.close(descriptor)
        return cuts, settled_state(status, started)

    def _read_remote(
        self, want: NeededFile, pins: list[Pin], by_edges: bool
    ) -> tuple[list[CutPiece], str | None]:
        """With the version that was read. Only a file that is longer can pass by its edges."""
        obtainer = self.obtainer
        if by_edges and _SMALL_BYTES < pins[-1].end < (want.size or 0):
            read = partial(self._read_both_ends, want, pins)
            with suppress(RangesUnusable):
                if cuts := with_retries(
                    partial(from_first_that_works, want, obtainer.project.root, read)
                ):
                    self.fetched[want] = Content(UNKNOWN_DIGEST, (want.size or 0) - pins[-1].end)
                    return cuts, want.version
        with self._downloaded(want) as (path, version):
            return self._read_local(want, path, pins)[0], version

    @contextmanager
    def _downloaded(self, want: NeededFile) -> Iterator[tuple[str, str | None]]:
        """The whole file and its version. Only its pieces are to be kept."""
        obtainer, store = self.obtainer, self.obtainer.store
        if obtainer.params.runtime.offline:
            contents, _ = obtainer.obtain([want], self.runner, is_looking=False, force=False)
            with store.reading(contents[want].digest) as placed:
                yield placed, None
            return
        fetcher = Fetcher(obtainer.project.root, self.is_looking, self.force)
        path = store.partial(want.key)
        self.fetched[want] = with_retries(partial(fetcher.download, want, path))
        yield str(path), self.fetched[want].version
        discard(path)

    def _read_both_ends(
        self, want: NeededFile, pins: list[Pin], remote: RemoteFile
    ) -> list[CutPiece] | None:
        store, size, start = self.obtainer.store, want.size or 0, pins[-1].end - EDGE_BYTES
        require_space(store.folder, 2 * (size - start), f"downloading {want.address}")
        with tempfile.TemporaryFile(dir=store.folder / "incoming") as sparse:
            ends = BothEnds(remote, sparse.fileno(), start, size)
            file = GrowingFile(want, self.obtainer.params, store, ends.read, size)
            return file.pieces_by_edges(pins)


def _mark(state: str, cuts: Sequence[CutPiece]) -> str:
    pieces = [(cut.content.digest, cut.piece.rules) for cut in cuts]
    return xxhash.xxh3_128_hexdigest(repr((state, pieces)).encode())


def _foreseen(want: NeededFile, old: list[CutPiece], rules: str) -> list[CutPiece]:
    """What a dry run expects of a remote file, by its size."""
    if not old or (want.size is not None and want.size < old[-1].end):
        return [CutPiece(Piece(rules=rules, edges=""), Content(UNKNOWN_DIGEST, want.size or 0))]
    (last, content), end = old[-1], old[-1].end
    if want.size in (None, end):
        return [*old[:-1], CutPiece(last, replace(content, digest=UNKNOWN_DIGEST))]
    piece = Piece(number=len(old), offset=end, line=last.line + last.lines, rules=rules, edges="")
    return [*old, CutPiece(piece, Content(UNKNOWN_DIGEST, (want.size or 0) - end))]
