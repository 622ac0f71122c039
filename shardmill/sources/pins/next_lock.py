"""Writing the next lock: each file's name, generation and date."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import NamedTuple

from shardmill.base.errors import Error
from shardmill.formats.sources_lock import Pack, Pin, PinnedEntry, SourcesLock
from shardmill.sources.fetching.remote_file import DATE_VERSION
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.links import links_among
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.pins.generations import Cap, Compaction, assign
from shardmill.sources.pins.pack_plan import cut_into_packs

Found = Sequence[tuple[PlacedEntry, Sequence[NeededFile]]]
_Named = list[tuple[PlacedEntry, str, dict[str, NeededFile]]]


@dataclass(frozen=True, eq=False)
class PlannedPack:
    """The files that are to share a pack, in order."""

    files: list[NeededFile]

    @property
    def name(self) -> str:
        return self.files[0].name

    @property
    def size(self) -> int:
        return sum(file.size or 0 for file in self.files)


class ArrangedEntry(NamedTuple):
    """An entry's files by their names in the lock, with the generations of its split's names."""

    placed: PlacedEntry
    prefix: str
    files: dict[str, NeededFile]
    generations: Mapping[str, int]
    packs: list[PlannedPack]


def arrange(
    old: SourcesLock,
    found: Found,
    loose: Mapping[NeededFile, Content],
    compaction: Compaction,
    generation_size: int | None = None,
) -> list[ArrangedEntry]:
    """Give each found file its name and generation, and each that is not `loose` its pack.

    Those go by their listed sizes, so that they can be read straight into their packs.
    """
    arranged = []
    for split in dict.fromkeys(placed.split for placed, _ in found):
        entries = _named(old, [pair for pair in found if pair[0].split == split])
        sizes = {
            name: loose[file].size if file in loose else file.size or 0
            for _, _, named in entries
            for name, file in named.items()
        }
        cap = Cap(generation_size, partial(_partners, entries)) if generation_size else Cap()
        known = {pin.name: pin.generation for pin in old.pins(split)}
        known |= _like_the_parents(entries, known)
        generations = assign(sizes, known, compaction, cap)
        for placed, prefix, named in entries:
            small = {name: sizes[name] for name, file in named.items() if file not in loose}
            groups = cut_into_packs(small, generations)
            packs = [PlannedPack([named[name] for name in names]) for names in groups]
            arranged.append(ArrangedEntry(placed, prefix, named, generations, packs))
    return arranged


def _like_the_parents(entries: _Named, known: Mapping[str, int]) -> dict[str, int]:
    """Keep a parent's generations apart, so that a change in one costs no other its shards."""
    groups: dict[tuple[str, int], list[str]] = {}
    for placed, _, named in entries:
        for name, file in named.items():
            if file.parent_generation is not None:
                groups.setdefault((placed.source, file.parent_generation), []).append(name)
    generations: dict[str, int] = {}
    free = count(max(known.values(), default=-1) + 1)
    for names in groups.values():
        taken = [known[name] for name in names if name in known]
        number = min(taken) if taken else next(free)
        generations |= {name: number for name in names if name not in known}
    return generations


def next_lock(
    old: SourcesLock,
    entries: Sequence[ArrangedEntry],
    contents: Mapping[NeededFile, Content],
    addresses: Mapping[PlannedPack, str],
) -> SourcesLock:
    """The lock that pins each file at its content. What is unchanged keeps its line."""
    pinner = _Pinner(old, contents)
    splits: dict[str, tuple[PinnedEntry, ...]] = {}
    for entry in entries:
        split, source = entry.placed.split, entry.placed.source
        packs = tuple(Pack(md5=addresses[pack], files=len(pack.files)) for pack in entry.packs)
        pins = tuple(pinner.pins(entry))
        parent = next((file.parent for file in entry.files.values()), None)
        pinned = PinnedEntry(
            source=source, prefix=entry.prefix, parent=parent, packs=packs, files=pins
        )
        splits[split] = (*splits.get(split, ()), pinned)
    return SourcesLock(splits=splits)


class _Pinner:
    """Makes the pins of the next lock from those of the last."""

    def __init__(self, old: SourcesLock, contents: Mapping[NeededFile, Content]) -> None:
        self._contents, self._before, self._md5s = contents, old.by_path(), old.md5s()
        self._dates = {pin.digest: pin.pinned for pin in self._before.values()}
        self._today = datetime.now(UTC).date().isoformat()

    def pins(self, entry: ArrangedEntry) -> Iterator[Pin]:
        links = links_among({name: file.local for name, file in entry.files.items() if file.local})
        packed = {file for pack in entry.packs for file in pack.files}
        for name, file in sorted(entry.files.items()):
            loose = bool(packed) and file not in packed
            place = {"name": name, "generation": entry.generations[name], "loose": loose}
            if file.is_behind and file.pin:
                yield file.pin.model_copy(update=place)
                continue
            content, before = self._contents[file], self._before.get(f"{file.split}/{name}")
            fields = {
                **place,
                "role": file.role,
                "address": file.address,
                "size": content.size,
                "digest": content.digest,
                "md5": content.md5 or self._md5s.get(content.digest),
                "pinned": self._dates.get(content.digest, self._today),
                "checksum": _other_checksum(file),
                "etag": _etag(file, content, before),
                "link": links.get(name),
                "piece": file.piece,
                "rows": file.rows,
            }
            # Checking a million pins again would take longer than all the rest.
            yield before if before and vars(before) == fields else Pin.model_validate(fields)


def _partners(entries: _Named) -> Iterator[tuple[str, ...]]:
    # Most builds are under the cap, and need not import the readers here.
    from shardmill.sources.pins.partners import partners

    for placed, _, named in entries:
        yield from partners(
            placed, {n: file.role for n, file in named.items() if not file.is_appended}
        )


def _other_checksum(file: NeededFile) -> str | None:
    """A remote file's declared checksum, if that is of another kind than the pin's digest."""
    return None if file.local or (file.declared or "").startswith("sha256:") else file.declared


def _etag(file: NeededFile, content: Content, before: Pin | None) -> str | None:
    """The ETag to pin. The lock changes only with the content, and holds no date but our own."""
    if before and (before.digest, before.address) == (content.digest, file.address):
        return before.etag
    if file.published:
        return file.published
    return None if (content.version or "").startswith(DATE_VERSION) else content.version


def _named(old: SourcesLock, found: Found) -> _Named:
    """Each entry's prefix and files. A whole entry is prefixed, so that its files stay together."""
    pinned = {placed.source: old.entry(placed.split, placed.source) for placed, _ in found}
    # The files and folders that are taken, as they are spelt and as any disk would see them.
    taken: dict[Callable[[str], str], tuple[set[str], set[str]]] = {
        str: (set(), set()),
        _as_on_any_disk: (set(), set()),
    }
    named = {}
    # Entries that the lock knows choose first, so that a newcomer renames nothing.
    for placed, files in sorted(found, key=lambda pair: pinned[pair[0].source] is None):
        folder_of = {role: placed.folder_of(role) for role in (None, *placed.entry.addresses)}
        plain = {folder_of[file.role] + file.name: file for file in files}
        plain_folders = _folders(plain)
        if both := sorted(plain.keys() & plain_folders):
            raise Error(f"{placed.place}: {both[0]} names both a file and a folder. Rename one.")
        if len(plain) < len(files):
            raise Error(f"{placed.place}: two of its files have the same name. Rename one.")
        known = pinned[placed.source]
        prefix, numbers = known.prefix if known else "", count(2)
        # A pinned entry keeps its names even if some disks would confuse them with others.
        spell = str if known else _as_on_any_disk
        taken_files, taken_folders = taken[spell]
        while True:
            prefixed = {prefix + name: file for name, file in plain.items()}
            folders = {prefix + folder for folder in plain_folders} | {prefix.rstrip("/")}
            spelt = set(map(spell, prefixed))
            is_free = taken_files.isdisjoint(map(spell, [*prefixed, *folders]))
            if is_free and not taken_folders & spelt:
                break
            prefix = f"({next(numbers)})/"
        for spelling, (all_files, all_folders) in taken.items():
            all_files.update(map(spelling, prefixed))
            all_folders.update(map(spelling, folders))
        named[placed.source] = (placed, prefix, prefixed)
    return [named[placed.source] for placed, _ in found]


def _as_on_any_disk(name: str) -> str:
    """The name as macOS and Windows compare it: ignoring case, and how an accent is encoded."""
    return unicodedata.normalize("NFD", name).casefold()


def confusable_names(lock: SourcesLock) -> list[str]:
    """Pairs of files that such a disk would hold as one."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(_as_on_any_disk(name), name), name) for name in lock.by_path())
    return [f"{other} and {name}" for other, name in pairs if other != name]


def _folders(names: Iterable[str]) -> set[str]:
    folders = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders
