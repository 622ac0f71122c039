"""What changed in the sources between one lock and the next."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

from shardmill.base.digests import starts_with
from shardmill.base.sizes import format_size
from shardmill.base.wording import abridged, first_few
from shardmill.content.store import store_of
from shardmill.formats.sources_lock import Pin, SourcesLock
from shardmill.readers.layouts.kinds import can_grow
from shardmill.sources.keeping.downloads import UNKNOWN_DIGEST
from shardmill.sources.pins.pinning import Pinning

_MOST_LISTED = 10
_MOST_COMPARED = 3  # each takes another reading
_UNCHANGED = "No source has changed."

_Pins = Mapping[str, Pin]  # by `split/name`


@dataclass(frozen=True)
class Changes:
    """What an update found. Files are named `split/name`, and sizes are of source files.

    `unchecked` holds what a dry run cannot judge without a download. `merged` counts the
    generations that compaction removed, and `empty_entries` names entries that lost every file.
    `only_grew` has some of the changed files that `grows` would have taken for an append.
    """

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    empty_entries: list[str] = field(default_factory=list)
    only_grew: list[str] = field(default_factory=list)
    parents: list[str] = field(default_factory=list)  # those that the last lock did not name
    merged: int = 0
    download_bytes: int = 0
    rewrite_bytes: int = 0
    disk_bytes: int = 0
    # The lock that these changes lead to, taking what is unchecked to be unchanged.
    pins: SourcesLock | None = field(default=None, compare=False, repr=False)

    @property
    def moved(self) -> bool:
        files = self.added or self.changed or self.removed
        return any((files, self.parents, self.merged, self.rewrite_bytes))

    def with_rewrite(self, size: int) -> Self:
        """The same changes, given the size of all that the reshuffle has to read for them."""
        disk_bytes = self.disk_bytes + 2 * (size - self.rewrite_bytes)
        return replace(self, rewrite_bytes=size, disk_bytes=disk_bytes)

    def describe(self) -> str:
        lines = self.lines()
        if not (lines or self.rewrite_bytes):
            return _UNCHANGED
        cost = (
            f"Download {format_size(self.download_bytes)} and reshuffle "
            f"{format_size(self.rewrite_bytes)} of source files. That needs about "
            f"{format_size(self.disk_bytes)} of disk, or more if they are compressed or Parquet."
        )
        return "\n".join([*(lines or [_UNCHANGED]), cost])

    def lines(self) -> list[str]:
        """Say what has changed, without what that costs."""
        lines = []
        for title, names in (
            ("Parent", self.parents),
            ("Added", self.added),
            ("Changed", self.changed),
            ("Removed", self.removed),
            ("Unknown until downloaded", self.unchecked),
            ("Gone empty", self.empty_entries),
        ):
            if names:
                lines.append(f"{title}: {abridged(names, _MOST_LISTED, ', ')}")
        if self.changed or self.removed:
            lines.append("A changed or removed file costs a rewrite of its whole generation.")
        if self.only_grew:
            lines.append(
                f"Only appended to: {first_few(self.only_grew, _MOST_COMPARED)}. With "
                "`grows: true` on its entry, an append costs only its new records."
            )
        if self.merged:
            lines.append(f"Compaction leaves {self.merged:,} fewer generations.")
        return lines

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pins"}


def changes_of(pinning: Pinning) -> Changes:
    """Work out how the new lock differs from the last one, and what building it will cost."""
    last_lock = pinning.plan.last_lock
    if pinning.lock is last_lock:
        return Changes(pins=last_lock)
    old, new = last_lock.by_path(), pinning.lock.by_path()
    added = [name for name in new if name not in old]
    removed = [name for name in old if name not in new]
    changed, unchecked = _changed_and_unchecked(pinning, old, new)
    moved = [name for name in new if name in old and new[name].generation != old[name].generation]

    sizes = _generation_sizes(new)
    touched = _generations_of([*added, *changed, *moved], new) | _generations_of(removed, old)
    rewrite_bytes = sum(sizes[generation] for generation in touched)
    return Changes(
        added=added,
        changed=changed,
        removed=removed,
        unchecked=sorted(unchecked),
        empty_entries=gone_empty(last_lock, pinning.lock),
        only_grew=_only_grew(pinning) if changed else [],
        parents=[str(p) for p in pinning.lock.parents() if p not in last_lock.parents()],
        merged=_count_merged(old, new) if moved else 0,
        download_bytes=sum(content.size for content in pinning.downloads.values()),
        rewrite_bytes=rewrite_bytes,
        # The new files, then the shuffle's spill and its shards.
        disk_bytes=sum(new[name].size for name in (*added, *changed)) + 2 * rewrite_bytes,
        pins=pinning.lock.with_pins({name: old[name] for name in unchecked}),
    )


def _changed_and_unchecked(pinning: Pinning, old: _Pins, new: _Pins) -> tuple[list[str], list[str]]:
    """Name the files whose content has changed, and those of which only a download could tell."""
    unversioned = {(f.address, f.size or 0) for f in pinning.downloads if f.version is None}
    changed, unchecked = [], []
    for name, pin in new.items():
        if name not in old or pin.digest == old[name].digest:
            continue
        is_unknown = pin.digest == UNKNOWN_DIGEST and (pin.address, pin.size) in unversioned
        if is_unknown and pin.size in (0, old[name].size):
            unchecked.append(name)
        else:
            changed.append(name)
    return changed, unchecked


def _generations_of(names: Iterable[str], pins: _Pins) -> set[tuple[str, int]]:
    """Find the split and the number of each generation that holds one of these files."""
    return {(_split(name), pins[name].generation) for name in names}


def _generation_sizes(pins: _Pins) -> Counter[tuple[str, int]]:
    sizes: Counter[tuple[str, int]] = Counter()
    for name, pin in pins.items():
        sizes[_split(name), pin.generation] += pin.size
    return sizes


def _count_merged(old: _Pins, new: _Pins) -> int:
    """Count how many fewer generations there are than there would be without compaction."""
    uncompacted = _generations_of(new.keys() & old, old), _generations_of(new.keys() - old, new)
    return max(0, sum(map(len, uncompacted)) - len(_generations_of(new, new)))


def _only_grew(pinning: Pinning) -> list[str]:
    """A few of the changed files that still begin with all that was pinned."""
    found = []
    for name, path, before in islice(_longer_files(pinning), _MOST_COMPARED):
        with suppress(OSError):  # a dry run has not downloaded it
            if starts_with(path, before.size, before.digest):
                found.append(name)
    return found


def _longer_files(pinning: Pinning) -> Iterator[tuple[str, str, Pin]]:
    """The name, path and last pin of each file that is longer now, and could have `grows`."""
    store = store_of(pinning.plan.project)
    for placed, files in pinning.listing:
        entry = placed.entry
        old = pinning.plan.last_lock.entry(placed.split, placed.source)
        new = pinning.lock.entry(placed.split, placed.source)
        if not (old and new) or entry.grows or entry.checksum or None not in entry.addresses:
            continue
        last_pins = {pin.address: pin for pin in old.files if not pin.piece}
        paths = {file.address: file.local.path for file in files if file.local}
        for pin in new.files:
            before = last_pins.get(pin.address)
            if (
                before
                and before.size < pin.size
                and can_grow(pin.name, entry.format, entry.options)
            ):
                path = paths.get(pin.address) or store.path(pin.md5 or "")
                yield f"{placed.split}/{pin.name}", path, before


def _split(path: str) -> str:
    return path.partition("/")[0]


def gone_empty(old: SourcesLock, new: SourcesLock) -> list[str]:
    """The entries that have lost all their files."""
    return [
        f"{split}: {entry.source}"
        for split, entries in new.splits.items()
        for entry in entries
        if not entry.files and (before := old.entry(split, entry.source)) and before.files
    ]
