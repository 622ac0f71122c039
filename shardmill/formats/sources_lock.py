"""sources.lock: the inventory of every source file, with its pin and its generation."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import attrgetter
from typing import Annotated, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from shardmill.base.values import Count, Positive, SplitName, Value, check_name
from shardmill.formats.document import Lock
from shardmill.formats.parent import PinnedParent

Digest = Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
Md5 = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Text = Annotated[str, Field(min_length=1)]  # a constraint also refuses lone surrogates

PACKS = ".packs"  # their folder in data/downloads, where no split can have this name


class Piece(Value):
    """Some whole records of a growing file. The first piece has the file's name, and number 0.

    A piece is stored as the file's first `lead` bytes, such as a header, and then its own. Those
    start at `offset` in the file, on line `line`.
    """

    number: Count = 0
    offset: Count = 0
    line: Count = 1
    lines: Count = 0
    lead: Count = 0
    lead_lines: Count = 0
    rules: str  # stands for the format and options by which its end was found
    edges: str  # a digest of the first and last bytes of the file, as far as this piece reaches

    def spans(self, size: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """Where the file has the bytes that are stored, given how many they are."""
        return (0, self.lead), (self.offset, self.offset + size - self.lead)

    def name_in(self, file: str) -> str:
        return f"{file}@{self.line}" if self.number else file


def file_of(name: str, piece: Piece | None) -> str:
    """The name of the file that `name` is a piece of, or all of."""
    return name.rpartition("@")[0] if piece and piece.number else name


class Pin(Value):
    """The record of one source file, or of one piece of it, as it was on the day `pinned` (UTC)."""

    name: Annotated[str, AfterValidator(check_name)]
    role: Text | None = None
    address: Text
    size: Count
    digest: Digest
    md5: Md5 | None = None  # its address in the store; releases up to 0.2.0 wrote none
    generation: Annotated[int, Field(strict=True, ge=0, lt=2**31)]
    pinned: Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$")]
    checksum: Text | None = None  # what the entry declared when the file was pinned
    etag: Text | None = None
    link: Text | None = None  # the name of the entry's file that it is a link to
    piece: Piece | None = None
    rows: Count | None = None  # of a generator's or a parent's file
    loose: bool = False  # whether it lies in no pack, though its entry has some

    @property
    def is_appended(self) -> bool:
        return bool(self.piece and self.piece.number)

    @property
    def end(self) -> int:
        """How far into its source file it reaches."""
        return self.piece.spans(self.size)[1][1] if self.piece else self.size


class Pack(Value):
    """An object of the store that holds the next `files` files of an entry, one after another."""

    md5: Md5
    files: Positive


class Span(NamedTuple):
    """A range of bytes in the pack with this address."""

    pack: str
    offset: int
    size: int


class StoredObject(NamedTuple):
    """A file of data/downloads: a pack, or a source file alone. `pins` are the files in it."""

    name: str
    md5: str | None
    pins: Sequence[Pin]
    is_pack: bool

    @property
    def size(self) -> int:
        return sum(pin.size for pin in self.pins)

    def spans(self) -> Iterator[tuple[Pin, Span | None]]:
        """Each pin with its range in the pack, or with None if it is the whole object."""
        offset = 0
        for pin in self.pins:
            yield pin, Span(self.md5, offset, pin.size) if self.is_pack and self.md5 else None
            offset += pin.size


class PinnedEntry(Value):
    """The pins of one entry of params.yaml.

    `prefix` starts every name of an entry whose names would clash with another's. `packs` hold
    the files that are not `loose`, ordered by generation and then by name.
    """

    source: Text
    prefix: Annotated[str, Field(pattern=r"^(\(\d+\)/)?$")] = ""
    code: Digest | None = None  # of the files of a generator, when it gave these rows
    parent: PinnedParent | None = None
    packs: tuple[Pack, ...] = ()
    files: tuple[Pin, ...]

    def packed(self) -> list[tuple[Pack, list[Pin]]]:
        """Each pack, with the pins of its files in their order there."""
        packed = [pin for pin in self.files if not pin.loose] if self.packs else []
        pins = iter(sorted(packed, key=attrgetter("generation", "name")))
        return [(pack, list(islice(pins, pack.files))) for pack in self.packs]

    def objects(self, split: str) -> Iterator[StoredObject]:
        """What the store keeps for the entry, by its name in data/downloads."""
        for pack, pins in self.packed():
            yield StoredObject(f"{PACKS}/{pack.md5}", pack.md5, pins, True)
        for pin in self.files:
            if pin.loose or not self.packs:
                yield StoredObject(f"{split}/{pin.name}", pin.md5, [pin], False)

    def whole_files(self) -> dict[str, list[Pin]]:
        """Each source file's pins, in order. Only a growing file has more than one."""
        found: dict[str, list[Pin]] = {}
        for pin in sorted(self.files, key=lambda pin: pin.piece.number if pin.piece else 0):
            found.setdefault(file_of(pin.name, pin.piece), []).append(pin)
        return found

    @model_validator(mode="after")
    def _packs_fit_the_files(self) -> Self:
        if self.packs and sum(p.files for p in self.packs) != sum(not p.loose for p in self.files):
            raise ValueError("its packs do not add up to its files")
        return self


class SourcesLock(Lock):
    """The content of sources.lock: each split's entries, in the order of params.yaml."""

    VERSION: ClassVar[int] = 3
    REMEDY: ClassVar[str] = "Restore it from Git, or delete it to pin every source afresh."

    splits: dict[SplitName, tuple[PinnedEntry, ...]]

    @classmethod
    def empty(cls) -> Self:
        return cls(splits={})

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self:
        for recent in tuple(_recent):
            if recent.content == content and isinstance(recent.lock, cls):
                return recent.lock
        lock = super().from_bytes(content, name)
        _recent.append(_Recent(content, lock, is_written=False))
        return lock

    def entry(self, split: str, source: str) -> PinnedEntry | None:
        return next((e for e in self.splits.get(split, ()) if e.source == source), None)

    def pins(self, split: str | None = None) -> Iterator[Pin]:
        """The pins of one split, or else of all."""
        splits = self.splits.values() if split is None else [self.splits.get(split, ())]
        return chain.from_iterable(entry.files for entries in splits for entry in entries)

    def parents(self) -> list[PinnedParent]:
        """The revision behind each `dataset` source, train's first."""
        splits = sorted(self.splits, key=lambda split: (split != "train", split))
        return [entry.parent for split in splits for entry in self.splits[split] if entry.parent]

    def by_path(self) -> dict[str, Pin]:
        """Every file by `split/name`, which is also its path below data/downloads."""
        return {f"{split}/{pin.name}": pin for split in self.splits for pin in self.pins(split)}

    def objects(self) -> Iterator[StoredObject]:
        """All that the store keeps for the lock."""
        for split, entries in self.splits.items():
            for entry in entries:
                yield from entry.objects(split)

    def addresses(self) -> dict[str, str]:
        """The MD5 of each file of data/downloads that has one, by its name there."""
        return {stored.name: stored.md5 for stored in self.objects() if stored.md5}

    def md5s(self) -> dict[str, str]:
        """The MD5 of each pinned content that has one, by its digest."""
        return {pin.digest: pin.md5 for pin in self.pins() if pin.md5}

    def with_pins(self, pins: Mapping[str, Pin]) -> Self:
        """The lock with these pins in place of those at the same `split/name`."""
        if not pins:
            return self

        def changed(split: str, entry: PinnedEntry) -> PinnedEntry:
            files = tuple(pins.get(f"{split}/{pin.name}", pin) for pin in entry.files)
            return entry.model_copy(update={"files": files})

        splits = {s: tuple(changed(s, e) for e in entries) for s, entries in self.splits.items()}
        return self.model_copy(update={"splits": splits})

    def to_bytes(self) -> bytes:
        """JSON with a line for each file, so that grep and `git diff` show whole files."""
        for recent in tuple(_recent):
            if recent.is_written and recent.lock is self:
                return recent.content
        content = self._text().encode()
        _recent.append(_Recent(content, self, is_written=True))
        return content

    def _text(self) -> str:
        splits = [
            f"{json.dumps(split)}: {_listed([_entry_text(entry) for entry in entries], 2)}"
            for split, entries in self.splits.items()
        ]
        head = f'{{"format_version": {self._version()}, "splits": '
        return f"{head}{_listed(splits, 1, '{}')}}}\n"

    def _version(self) -> int:
        """The oldest version that a reader would get right."""
        if any(entry.packs for entries in self.splits.values() for entry in entries):
            return 3  # version 2 would look for each file under its own MD5
        # Version 1 would take a second piece for a file.
        return 1 + any(pin.is_appended for pin in self.pins())

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for split in self.splits:
            names = [pin.name for pin in self.pins(split)]
            if len(set(names)) < len(names):
                raise ValueError(f"{split} lists a name twice")
        return self


class _Recent(NamedTuple):
    """A lock with the bytes that it was read from or written as."""

    content: bytes
    lock: SourcesLock
    is_written: bool


# A refresh asks many times for the last lock and the next one, which may have a million pins.
_recent = deque[_Recent](maxlen=2)


def _entry_text(entry: PinnedEntry) -> str:
    text = json.dumps(entry.model_dump(exclude={"packs", "files"}, exclude_defaults=True))[:-1]
    if entry.packs:
        text += f', "packs": {_listed([pack.model_dump_json() for pack in entry.packs], 3)}'
    # One call for all the pins. No string can hold their separator, as it would escape the quote.
    pins = entry.model_dump_json(include={"files"}, exclude_defaults=True)
    pins = pins.removeprefix('{"files":[').removesuffix("]}")
    lines = pins.replace('},{"name":', '}\n{"name":').split("\n") if pins else []
    return f'{text}, "files": {_listed(lines, 3)}}}'


def _listed(items: list[str], depth: int, brackets: str = "[]") -> str:
    body = ",".join(f"\n{' ' * depth}{item}" for item in items)
    return f"{brackets[0]}{body}\n{' ' * (depth - 1)}{brackets[1]}"
