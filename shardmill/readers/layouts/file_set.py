"""The files of one entry or one archive, before it is decided what they are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unicodedata import normalize

from shardmill.base.errors import Error
from shardmill.params.options import Format, Options
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.kinds import ARCHIVES, FileKind, kind_by_name
from shardmill.readers.reading import Source

KEEP_EVERY_FILE = "To read the files as they lie, set `layout: plain` in options."


@dataclass(frozen=True)
class FileSet:
    """The files of one entry or archive, with the keys that say how to group them.

    `members` chooses among the files. `roles` gives a file's key under `files`, and `links` the
    file that a link leads to.
    """

    files: Mapping[str, InputFile]
    split: str
    format: Format | None
    options: Options
    scratch: Path
    members: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    is_archive: bool = False

    @property
    def is_plain(self) -> bool:
        return self.options.layout == "plain"

    def source(self, name: str, *others: str, **how: Any) -> Source:
        """Returns a source of these files. `how` holds further fields of `Source`."""
        files = others if name in others else (name, *others)
        return Source(name, files, self.format, self.options, split=self.split, **how)

    def kind(self, name: str) -> FileKind | None:
        named = kind_by_name(name)
        return named if named in ARCHIVES else self.format or named

    def can_open(self, name: str) -> bool:
        """Whether the file is at hand. A dry run decides without those it would download."""
        path = self.files[name].path
        return path is None or path.exists()

    def place(self, name: str) -> str:
        return self.files[name].place

    def listed(self, names: Collection[str]) -> str:
        """Names some files in a message, as in "a.csv and 2 more"."""
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        return self.place(min(names)) + more


def nfc(name: str) -> str:
    """Normalizes a name, since macOS writes é as e and an accent, and others as one character."""
    return normalize("NFC", name)


def matching(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Returns the names that match any pattern of an option, such as `members`.

    These are not the globs of a `url`, which follow the shell. As with tar's wildcards, `*` also
    matches a slash, and a pattern may leave out leading folders.
    """
    globs = [start + nfc(pattern) for pattern in patterns for start in ("", "*/")]
    return [name for name in names if any(fnmatchcase(nfc(name), glob) for glob in globs)]


def chosen_members(names: Sequence[str], patterns: Sequence[str], place: str) -> list[str]:
    """Returns the names that options.members asks for, and refuses patterns that match none."""
    chosen = matching(names, patterns) if patterns else list(names)
    if patterns and not chosen:
        raise Error(
            f"{place}: options.members ({', '.join(patterns)}) matches nothing in it. It holds "
            f"{', '.join(names[:5]) or 'no files'}{', ...' if len(names) > 5 else ''}."
        )
    return chosen


def unread_table(place: str, what: str) -> Error:
    """Returns the error for a versioned table whose current rows cannot be told."""
    return Error(
        f"{place} belongs to {what}, so the rows that are current cannot be told from the files. "
        "Write a Parquet copy of the table with the tool that made it, or yield its rows from a "
        f"`generator`. {KEEP_EVERY_FILE}"
    )
