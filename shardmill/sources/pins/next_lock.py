"""Writing the next lock: each file's name, generation and date."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import count

from shardmill.base.errors import Error
from shardmill.formats.sources_lock import Pin, PinnedEntry, SourcesLock
from shardmill.sources.fetching.remote_file import DATE_VERSION
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.links import links_among
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.pins.generations import Cap, Compaction, assign

Found = Sequence[tuple[PlacedEntry, Sequence[NeededFile]]]
_Named = list[tuple[PlacedEntry, str, dict[str, NeededFile]]]


def next_lock(
    old: SourcesLock,
    found: Found,
    contents: Mapping[NeededFile, Content],
    compaction: Compaction,
    generation_size: int | None = None,
) -> SourcesLock:
    """The lock that pins each found file at its content. What is unchanged keeps its line."""
    today = datetime.now(UTC).date().isoformat()
    dates = {pin.digest: pin.pinned for pin in old.by_path().values()}
    splits, md5s = {}, old.md5s()
    for split in dict.fromkeys(placed.split for placed, _ in found):
        before = {pin.name: pin for pin in old.pins(split)}
        entries = _named(old, [pair for pair in found if pair[0].split == split])
        generations = _generations(entries, contents, before, compaction, generation_size)
        pinned = []
        for placed, prefix, named in entries:
            links = links_among({n: file.local.path for n, file in named.items() if file.local})
            pins = []
            for name, file in sorted(named.items()):
                if file.is_behind and file.pin:
                    moved = {"name": name, "generation": generations[name]}
                    pins.append(file.pin.model_copy(update=moved))
                    continue
                content = contents[file]
                pin = Pin(
                    name=name,
                    role=file.role,
                    address=file.address,
                    size=content.size,
                    digest=content.digest,
                    md5=content.md5 or md5s.get(content.digest),
                    generation=generations[name],
                    pinned=dates.get(content.digest, today),
                    checksum=_other_checksum(file),
                    etag=_etag(file, content, before.get(name)),
                    link=links.get(name),
                    piece=file.piece,
                    rows=file.rows,
                )
                pins.append(pin)
            pinned.append(PinnedEntry(source=placed.source, prefix=prefix, files=tuple(pins)))
        splits[split] = tuple(pinned)
    return SourcesLock(splits=splits)


def _generations(
    entries: _Named,
    contents: Mapping[NeededFile, Content],
    before: Mapping[str, Pin],
    compaction: Compaction,
    generation_size: int | None,
) -> dict[str, int]:
    """Give each file of one split its generation. `before` has that split's last pins."""
    sizes = {name: contents[file].size for _, _, named in entries for name, file in named.items()}
    cap = Cap(generation_size, partial(_partners, entries)) if generation_size else Cap()
    known = {name: pin.generation for name, pin in before.items()}
    return assign(sizes, known, compaction, cap)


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
