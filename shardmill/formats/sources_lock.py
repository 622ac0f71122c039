"""sources.lock: the inventory of every source file, with its pin and its generation."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from shardmill.base.values import Count, SplitName, Value, check_name
from shardmill.formats.document import Lock

Digest = Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
Md5 = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Text = Annotated[str, Field(min_length=1)]  # a constraint also refuses lone surrogates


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
    rows: Count | None = None  # of a generator's file

    @property
    def is_appended(self) -> bool:
        return bool(self.piece and self.piece.number)

    @property
    def end(self) -> int:
        """How far into its source file it reaches."""
        return self.piece.spans(self.size)[1][1] if self.piece else self.size


class PinnedEntry(Value):
    """The pins of one entry of params.yaml.

    `prefix` starts every name of an entry whose names would clash with another's.
    """

    source: Text
    prefix: Annotated[str, Field(pattern=r"^(\(\d+\)/)?$")] = ""
    code: Digest | None = None  # of the files of a generator, when it gave these rows
    files: tuple[Pin, ...]

    def whole_files(self) -> dict[str, list[Pin]]:
        """Each source file's pins, in order. Only a growing file has more than one."""
        found: dict[str, list[Pin]] = {}
        for pin in sorted(self.files, key=lambda pin: pin.piece.number if pin.piece else 0):
            found.setdefault(file_of(pin.name, pin.piece), []).append(pin)
        return found


class SourcesLock(Lock):
    """The content of sources.lock: each split's entries, in the order of params.yaml."""

    VERSION: ClassVar[int] = 2  # only with a second piece, which version 1 would take for a file
    REMEDY: ClassVar[str] = "Restore it from Git, or delete it to pin every source afresh."

    splits: dict[SplitName, tuple[PinnedEntry, ...]]

    @classmethod
    def empty(cls) -> Self:
        return cls(splits={})

    def entry(self, split: str, source: str) -> PinnedEntry | None:
        return next((e for e in self.splits.get(split, ()) if e.source == source), None)

    def pins(self, split: str) -> Iterator[Pin]:
        return (pin for entry in self.splits.get(split, ()) for pin in entry.files)

    def by_path(self) -> dict[str, Pin]:
        """Every file by `split/name`, which is also its path below data/downloads."""
        return {f"{split}/{pin.name}": pin for split in self.splits for pin in self.pins(split)}

    def md5s(self) -> dict[str, str]:
        """The MD5 of each pinned content that has one, by its digest."""
        return {pin.digest: pin.md5 for split in self.splits for pin in self.pins(split) if pin.md5}

    def with_pins(self, pins: Mapping[str, Pin]) -> Self:
        """The lock with these pins in place of those at the same `split/name`."""

        def changed(split: str, entry: PinnedEntry) -> PinnedEntry:
            files = tuple(pins.get(f"{split}/{pin.name}", pin) for pin in entry.files)
            return entry.model_copy(update={"files": files})

        splits = {s: tuple(changed(s, e) for e in entries) for s, entries in self.splits.items()}
        return self.model_copy(update={"splits": splits})

    def to_bytes(self) -> bytes:
        """JSON with a line for each file, so that grep and `git diff` show whole files."""
        splits = [
            f"{json.dumps(split)}: {_listed([_entry_text(entry) for entry in entries], 2)}"
            for split, entries in self.splits.items()
        ]
        version = 1 + any(pin.is_appended for split in self.splits for pin in self.pins(split))
        head = f'{{"format_version": {version}, "splits": '
        return f"{head}{_listed(splits, 1, '{}')}}}\n".encode()

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for split in self.splits:
            names = [pin.name for pin in self.pins(split)]
            if len(set(names)) < len(names):
                raise ValueError(f"{split} lists a name twice")
        return self


def _entry_text(entry: PinnedEntry) -> str:
    head = json.dumps(entry.model_dump(exclude={"files"}, exclude_defaults=True))
    lines = [pin.model_dump_json(exclude_defaults=True) for pin in entry.files]
    return f'{head[:-1]}, "files": {_listed(lines, 3)}}}'


def _listed(items: list[str], depth: int, brackets: str = "[]") -> str:
    body = ",".join(f"\n{' ' * depth}{item}" for item in items)
    return f"{brackets[0]}{body}\n{' ' * (depth - 1)}{brackets[1]}"
