"""Naming what a lock pins for each file inside the project, and checking a file against that.

A version is the size, any lead, and the digest of each of a file's pieces.
ABSENT stands for no file.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from shardmill.base.digests import READ_BYTES, Hasher
from shardmill.base.values import is_plain_name
from shardmill.params.addresses import is_hidden, is_remote, plain_path
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.readers.layouts.kinds import is_table_log
from shardmill.sources.listing import globs
from shardmill.sources.listing.placement import placed_entries

ABSENT = ""
Versions = dict[str, str]  # by the file's path in the project


def inside(project: Project, address: str) -> str | None:
    """The path in the project that a source's address names, if it names one."""
    if is_plain_name(address):
        return address
    if is_remote(address):
        return None
    path = os.path.normpath(os.path.expanduser(plain_path(address)))
    if os.path.isabs(path):
        path = os.path.relpath(path, project.root)
    return None if path.partition("/")[0] == ".." else path


def named_among(project: Project, params: Params, paths: Iterable[str]) -> set[str]:
    """The paths that are sources, or would be if the files were there."""
    addresses = [a for placed in placed_entries(params) for a in placed.entry.addresses.values()]
    patterns = [Path(path).parts for address in addresses if (path := inside(project, address))]
    return {path for path in paths if any(_takes(p, path.split("/")) for p in patterns)}


def _takes(pattern: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a source's path or glob takes the file, as a match or as a table's log beside one."""
    while pattern and names and pattern[0] == names[0]:  # what is spelt out may be hidden
        pattern, names = pattern[1:], names[1:]
    if any(map(is_hidden, names)):
        return False
    for depth, name in enumerate(names):
        if is_table_log(f"{name}/"):
            pattern = list(takewhile(lambda part: part != "**", pattern[:depth]))
            break
    return globs.matches(pattern, names)


def local_pins(project: Project, lock: bytes | None) -> Iterator[tuple[str, str, list[Any]]]:
    """Each entry's files inside the project: the path, the split and the pins' fields.

    Many versions of a lock may be asked, so this does without validation, which is most of the
    cost. One that cannot be read, as when a conflict was committed, pins nothing.
    """
    try:
        for split, entries in json.loads(lock or b"")["splits"].items():
            for entry in entries:
                if entry["source"].startswith("generator ") or "parent" in entry:
                    continue
                pieces = defaultdict(list)
                for pin in entry["files"]:
                    pieces[pin["address"]].append(pin)
                for address, pins in pieces.items():
                    if len(pins) > 1:
                        pins.sort(key=lambda pin: _of_piece(pin, "number"))
                    if path := inside(project, address):
                        yield path, split, pins
    except (ValueError, LookupError, TypeError, AttributeError):
        return


def versions_in(project: Project, lock: bytes | None) -> Versions:
    return dict(_versions_in(project.root, lock))


@lru_cache(maxsize=2)
def _versions_in(root: Path, lock: bytes | None) -> Versions:
    def named(pin: Any) -> str:
        lead = _of_piece(pin, "lead")
        return f"{pin.get('size')}{f'-{lead}' if lead else ''}:{pin.get('digest')}"

    return {path: " ".join(map(named, pins)) for path, _, pins in local_pins(Project(root), lock)}


def _of_piece(pin: Any, key: str) -> int:
    return pin["piece"].get(key, 0) if "piece" in pin else 0


def pieces_of(version: str) -> list[tuple[int, int, str]]:
    """The stored size of each, how much of that repeats the file's start, and its digest."""
    parts = ((*sizes.partition("-"), d) for sizes, d in (p.split(":", 1) for p in version.split()))
    return [(int(size), int(lead or 0), digest) for size, _, lead, digest in parts]


def size_of(version: str) -> int:
    return sum(size - lead for size, lead, _ in pieces_of(version))


def holds(path: Path, version: str) -> bool:
    if version == ABSENT or not path.is_file():
        return version == ABSENT and not path.is_file()
    return path.stat().st_size == size_of(version) and starts_with(path, version)


def starts_with(path: Path, version: str) -> bool:
    with path.open("rb") as file:
        for size, lead, digest in pieces_of(version):
            hasher = Hasher()
            hasher.update(os.pread(file.fileno(), lead, 0))
            while chunk := file.read(min(READ_BYTES, size - hasher.size)):
                hasher.update(chunk)
            if hasher.digest() != digest:
                return False
    return True
