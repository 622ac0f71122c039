"""What a build has to say of its rows: warnings, and counts of what it did to them.

Any code that a build runs may call `warn` and `count`. What they are given is stored with the
generation, so it is said again whenever that is reused. It thereby becomes part of the revision,
and must not depend on the size of chunks, on the clock or on this machine's paths.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version

log = logging.getLogger(__name__)

_MOST_SHOWN = 3
_MOST_CONTENTS = 1000
_version = cache(version)  # each look-up parses a file, and every job asks


@dataclass
class Remarks:
    """The warnings, counts and notes of some work. They add up to the same in any order.

    `warnings` has the first few messages of each topic, and `counts` the lines of the summary.
    `parts` names the readers, conversions and steps that ran, as `formats.corrections` does.
    `libraries` has the version of each library that shaped the rows. `contents` has, by a file's
    place, a digest of its content, which shows copies that the lock's digests may miss.
    `tokenized` counts texts by the library that encoded them. It alone is never stored.
    """

    warnings: dict[str, list[str]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    parts: set[str] = field(default_factory=set)
    libraries: dict[str, str] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
    tokenized: Counter[str] = field(default_factory=Counter)

    def warn(self, topic: str, messages: Iterable[str]) -> None:
        # One more than is shown tells that there are others.
        self.warnings[topic] = sorted({*self.warnings.get(topic, ()), *messages})[: _MOST_SHOWN + 1]

    def note_contents(self, digests: dict[str, str]) -> None:
        """Add to `contents`, which keeps only its first places, so that it stays small."""
        if len(self.contents) == _MOST_CONTENTS and min(digests, default="") > max(self.contents):
            return  # which spares each of many files a sort
        self.contents |= digests
        if len(self.contents) > _MOST_CONTENTS:
            self.contents = {p: self.contents[p] for p in sorted(self.contents)[:_MOST_CONTENTS]}

    def add(self, other: "Remarks") -> None:
        for topic, messages in other.warnings.items():
            self.warn(topic, messages)
        self.counts.update(other.counts)
        self.parts |= other.parts
        self.libraries |= other.libraries
        self.note_contents(other.contents)
        self.tokenized.update(other.tokenized)

    def messages(self) -> list[str]:
        """List the warnings to show, which are the first few of each topic."""
        shown = []
        for _, messages in sorted(self.warnings.items()):
            shown += messages[:_MOST_SHOWN]
            shown[-1] += " There are more like this." if messages[_MOST_SHOWN:] else ""
        return shown


_collected: ContextVar[Remarks | None] = ContextVar("remarks", default=None)


@contextmanager
def collecting(into: Remarks | None = None) -> Iterator[Remarks]:
    """Gathers this thread's remarks. A failure logs them, as they may explain it."""
    token = _collected.set(remarks := into or Remarks())
    try:
        yield remarks
    except Exception:
        for message in remarks.messages():
            log.warning("%s", message)
        raise
    finally:
        _collected.reset(token)


def warn(topic: str, message: str) -> None:
    """Say that something looks wrong, and what to do. A topic shows its first few messages."""
    message = " ".join(message.splitlines())
    if (remarks := _collected.get()) is None:
        log.warning("%s", message)
    else:
        remarks.warn(topic, [message])


def count(what: str, number: int = 1) -> None:
    """Add to a line of the summary, such as "12 rows left out by rows.where"."""
    if number and (remarks := _collected.get()) is not None:
        remarks.counts[what] += int(number)


def count_tokenized(library: str, texts: int) -> None:
    """Record that a library encoded so many texts, for this build's summary only."""
    if texts and (remarks := _collected.get()) is not None:
        remarks.tokenized[library] += texts


def note_part(*names: str) -> None:
    """Record that these parts, by their names in `formats.corrections`, shape the rows."""
    if (remarks := _collected.get()) is not None:
        remarks.parts.update(names)


def note_content(digest: str, *places: str) -> None:
    """Record these files' digest. Those that share one are reported as copies of each other."""
    if (remarks := _collected.get()) is not None:
        remarks.note_contents(dict.fromkeys(places, digest))


def note_library(*names: str) -> None:
    """Record the installed versions of these distributions, which shape the rows' bytes."""
    if (remarks := _collected.get()) is not None:
        remarks.libraries |= {name: _version(name) for name in names}
