"""One growing file's pieces: those of its pins that it still holds, and one for its new records."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from shardmill.base.digests import READ_BYTES, Hasher
from shardmill.base.disk import require_space
from shardmill.base.errors import TransientError
from shardmill.content.store import Store
from shardmill.formats.sources_lock import Piece, Pin
from shardmill.params.entry import Entry
from shardmill.params.sections import Params
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.needed import NeededFile

if TYPE_CHECKING:
    from shardmill.readers.text.record_ends import RecordEnds

EDGE_BYTES = 65_536
_CUTTING_OPTIONS = {
    "encoding", "delimiter", "quote", "escape", "line_end", "decimal", "header", "skip_lines",
    "column_names", "unit",
}  # fmt: skip


class HashedPiece(NamedTuple):
    """A piece of a growing file, with the digest and size of what is stored for it."""

    piece: Piece
    content: Content

    @classmethod
    def of(cls, pin: Pin) -> "HashedPiece":
        assert pin.piece
        return cls(pin.piece, Content.pinned(pin))

    @property
    def end(self) -> int:
        return self.piece.spans(self.content.size)[1][1]


def rules_of(entry: Entry) -> str:
    """A digest of the format and options that decide where the entry's records end."""
    options = entry.options.model_dump_json(include=_CUTTING_OPTIONS, exclude_defaults=True)
    return xxhash.xxh32_hexdigest(f"{entry.format} {options}".encode())


@dataclass(frozen=True)
class GrowingFile:
    """The first `size` bytes of a file that grows, which `fetch(offset, count)` gives.

    A forecast has no `store`, and keeps no piece.
    """

    file: NeededFile
    params: Params
    store: Store | None
    fetch: Callable[[int, int], bytes]
    size: int

    def pieces(self, pins: Sequence[Pin]) -> list[HashedPiece]:
        """The pieces that still match their pins in every byte, and one for all that follows."""
        kept: list[HashedPiece] = []
        for pin in pins:
            if not (hashed := self._as_pinned(pin, kept)):
                break
            kept.append(hashed)
        return self._with_new(kept)

    def pieces_by_edges(self, pins: Sequence[Pin]) -> list[HashedPiece] | None:
        """The same, trusting the first and last of the pinned bytes. None if those changed."""
        kept = list(map(HashedPiece.of, pins))
        is_same = self._edges(kept[-1].end) == kept[-1].piece.edges
        return self._with_new(kept) if is_same and self._holds_header(kept[0].piece) else None

    def still_holds(self, pieces: Sequence[HashedPiece]) -> bool:
        """Whether a writer has done nothing but append since these were read."""
        last, size = pieces[-1].piece, pieces[-1].content.size
        is_same = self._take(last, size, keep=False) == pieces[-1].content
        return is_same and all(
            self._edges(hashed.end) == hashed.piece.edges for hashed in pieces[-2:]
        )

    def _as_pinned(self, pin: Pin, before: list[HashedPiece]) -> HashedPiece | None:
        piece = pin.piece
        if pin.end > self.size:
            return None
        if not piece or piece.rules != rules_of(self.file.entry):  # it may now end within a record
            piece, size = self._next(before, pin.end, is_end=True)
            if size != pin.size:
                return None
        is_missing = bool(self.store and not self.store.has(pin.md5, pin.digest))
        taken = self._take(piece, pin.size, keep=is_missing, only=pin.digest)
        if taken != Content.pinned(pin) or not self._holds_header(piece):
            return None
        return HashedPiece(piece, taken if is_missing else Content.pinned(pin))

    def _holds_header(self, piece: Piece) -> bool:
        """Whether the first piece has the whole header, and not only a title taken for one."""
        return piece.offset > 0 or not 0 < piece.lines < self._cutter.header_lines

    def _with_new(self, kept: list[HashedPiece]) -> list[HashedPiece]:
        piece, size = self._next(kept, self.size)
        return kept if kept and not size else [*kept, HashedPiece(piece, self._take(piece, size))]

    def _next(
        self, before: list[HashedPiece], stop: int, is_end: bool = False
    ) -> tuple[Piece, int]:
        """The piece of the whole records up to `stop`, and its size."""
        offset = before[-1].end if before else 0
        end, lines = self._cutter.records(offset, stop, is_end)
        lead, lead_lines = self._cutter.lead(offset, end) if lines else (0, 0)
        piece = Piece(
            number=len(before),
            offset=offset,
            line=1 + sum(hashed.piece.lines for hashed in before),
            lines=lines,
            lead=lead,
            lead_lines=lead_lines,
            rules=rules_of(self.file.entry),
            edges=self._edges(end),
        )
        return piece, lead + end - offset

    @cached_property
    def _cutter(self) -> "RecordEnds":
        # A refresh with nothing new need not import the readers.
        from shardmill.readers.reading import Source
        from shardmill.readers.text.record_ends import RecordEnds

        file, entry = self.file, self.file.entry
        source = Source(file.name, (file.name,), entry.format, entry.options, split=file.split)
        declared = {name: column.read_as for name, column in self.params.columns.items()}
        return RecordEnds(source, declared, self._read, self.size)

    def _edges(self, end: int) -> str:
        size = min(end, EDGE_BYTES)
        return xxhash.xxh3_128_hexdigest(self._read(0, size) + self._read(end - size, size))

    def _take(self, piece: Piece, size: int, keep: bool = True, only: str | None = None) -> Content:
        """Hash a piece, and store it unless its digest is another than `only`."""
        if not (keep and self.store):
            hasher = Hasher()
            for chunk in self._chunks(piece, size):
                hasher.update(chunk)
            return Content(hasher.digest(), size)
        require_space(self.store.folder, size, f"copying {self.file.address}")
        hasher = Hasher(with_md5=True)
        with self.store.incoming() as path:
            with open(path, "wb") as copy:
                for chunk in self._chunks(piece, size):
                    hasher.update(chunk)
                    copy.write(chunk)
            if only in (None, hasher.digest()):
                self.store.admit(path, hasher.md5)
        return Content.hashed(hasher)

    def _chunks(self, piece: Piece, size: int) -> Iterator[bytes]:
        for start, stop in piece.spans(size):
            for offset in range(start, stop, READ_BYTES):
                yield self._read(offset, min(READ_BYTES, stop - offset))

    def _read(self, offset: int, size: int) -> bytes:
        if len(data := self.fetch(offset, size)) < size:
            raise TransientError(f"{self.file.address} was cut short while it was being read.")
        return data
