"""Bookmarks, by which several workers read the parts of one large file."""

import json
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

DIVISIBLE = ("csv", "tsv", "jsonl", "parquet")


@dataclass
class Bookmark:
    """A place between two records of a file, with all that a reader needs to go on from there.

    A reader moves it along as it reads. `offset` is in bytes, or in rows for Parquet, and
    `position` counts the records before it. `learned` is what those records settled, such as the
    header or a tensor's shape, as JSON values. `used_shares` has, for each limit on a whole file,
    the fraction that those records have used. It changes no row until it reaches 1.
    """

    offset: int = 0
    line: int = 1
    position: int = 0
    learned: dict[str, Any] = field(default_factory=dict)
    used_shares: dict[str, Fraction] = field(default_factory=dict)

    def confirms(self, guess: "Bookmark", end: "Bookmark") -> bool:
        """Whether a part that was read from `guess` to `end` stands, if it truly starts here."""
        for name, after in end.used_shares.items():
            true, guessed = self.used_shares.get(name, 0), guess.used_shares.get(name, 0)
            if true != guessed and max(after, after + true - guessed) >= 1:
                return False
        # As text, because the order of fields matters too.
        texts = {json.dumps([m.offset, m.line, m.position, m.learned]) for m in (self, guess)}
        return len(texts) == 1

    def moved_like(self, start: "Bookmark", end: "Bookmark") -> "Bookmark":
        """Returns where reading from here would end, given a reading from `start` to `end`.

        That is certain if this bookmark confirms `start`, and otherwise a guess.
        """
        used_shares = {
            name: min(
                self.used_shares.get(name, 0) + after - start.used_shares.get(name, 0), Fraction(1)
            )
            for name, after in end.used_shares.items()
        }
        learned = end.learned
        if not self.confirms(start, end):
            learned = _merged(self.learned, start.learned, end.learned)
        return Bookmark(
            end.offset,
            self.line + end.line - start.line,
            self.position + end.position - start.position,
            learned,
            self.used_shares | used_shares,
        )


@dataclass(frozen=True)
class Excerpt:
    """A part of a file: the whole records from `mark` to the offset `stop`, or to the end."""

    mark: Bookmark = field(default_factory=Bookmark)
    stop: int | None = None


def _merged(ours: Any, base: Any, theirs: Any) -> Any:
    """Returns `ours`, with what `theirs` has learned since `base`."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        base = base if isinstance(base, dict) else {}
        return ours | {k: _merged(ours.get(k), base.get(k), value) for k, value in theirs.items()}
    return theirs if ours in (base, None, "null") else ours
