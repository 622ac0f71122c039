"""A place between two records of a file, so that its parts can be read apart from each other."""

import json
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

DIVISIBLE = ("csv", "tsv", "jsonl", "parquet")


@dataclass
class Bookmark:
    """All that the rows after a place depend on. Whoever reads on from it moves it along.

    `offset` is in bytes, or in rows for Parquet, and `position` counts the records before it.
    `learned` is what those records settled, as JSON values. `spent` holds the used share of each
    allowance that a file has, and a share makes no difference until it is the whole.
    """

    offset: int = 0
    line: int = 1
    position: int = 0
    learned: dict[str, Any] = field(default_factory=dict)
    spent: dict[str, Fraction] = field(default_factory=dict)

    def confirms(self, guess: "Bookmark", end: "Bookmark") -> bool:
        """Whether reading from `guess` to `end` gave what reading from here would."""
        for name, after in end.spent.items():
            true, guessed = self.spent.get(name, 0), guess.spent.get(name, 0)
            if true != guessed and max(after, after + true - guessed) >= 1:
                return False
        # As text, because the order of fields matters too.
        texts = {json.dumps([m.offset, m.line, m.position, m.learned]) for m in (self, guess)}
        return len(texts) == 1

    def moved_like(self, start: "Bookmark", end: "Bookmark") -> "Bookmark":
        """Where reading from here would end: surely if this confirms `start`, or else likely."""
        spent = {
            name: min(self.spent.get(name, 0) + after - start.spent.get(name, 0), Fraction(1))
            for name, after in end.spent.items()
        }
        return Bookmark(
            end.offset,
            self.line + end.line - start.line,
            self.position + end.position - start.position,
            end.learned
            if self.confirms(start, end)
            else _merged(self.learned, start.learned, end.learned),
            self.spent | spent,
        )


@dataclass(frozen=True)
class Excerpt:
    """The whole records from `mark` up to the offset `stop`, or else to the end of the file."""

    mark: Bookmark = field(default_factory=Bookmark)
    stop: int | None = None


def _merged(ours: Any, base: Any, theirs: Any) -> Any:
    """`ours`, with what `theirs` has learned since `base`."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        base = base if isinstance(base, dict) else {}
        return ours | {k: _merged(ours.get(k), base.get(k), value) for k, value in theirs.items()}
    return theirs if ours in (base, None, "null") else ours
