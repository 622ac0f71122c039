"""What reading sources showed, from which the schema and the counts are settled."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shardmill.base.errors import Error
from shardmill.columns.evidence import Seen
from shardmill.readers.reading import BadRecord


@dataclass
class Findings:
    """What preparing some sources showed. Findings add up, in the sources' order.

    `headers` has the first source to show each set of folded column names, joined by spaces.
    """

    columns: dict[str, Seen] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    twins: set[str] = field(default_factory=set)
    bad: list[BadRecord] = field(default_factory=list)
    source_rows: list[int] = field(default_factory=list)
    cut_rows: Counter[str] = field(default_factory=Counter)
    cut_tokens: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Findings") -> None:
        for name, seen in other.columns.items():
            self.columns.setdefault(name, Seen()).add(seen)
        self.headers = other.headers | self.headers
        self.twins |= other.twins
        self.bad += other.bad
        self.source_rows += other.source_rows
        self.cut_rows.update(other.cut_rows)
        self.cut_tokens.update(other.cut_tokens)


@contextmanager
def naming_split(split: str) -> Iterator[None]:
    """Put the split's name before an error that lacks it.

    Readers name a file by its path below its entry, which two splits may share.
    """
    try:
        yield
    except Error as error:
        if f"{split}/" not in str(error):
            error.args = (f"{split}: {error}",)
        raise


def too_many_bad(bad: list[BadRecord], limit: int) -> Error:
    last = bad[limit]
    if not limit:
        remedy = "Correct it, or set rows.max_bad to put bad records in quarantine."
    else:
        remedy = f"That is more bad records than rows.max_bad ({limit}). Correct them, or raise it."
    return Error(f"{last.place}: {last.reason.rstrip('.')}. {remedy}")
