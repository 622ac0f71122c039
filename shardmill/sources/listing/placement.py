"""The entries of params.yaml, and what the lock holds for each."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from shardmill.base.errors import Error
from shardmill.content.migration import load_pins
from shardmill.formats.sources_lock import Piece, PinnedEntry, SourcesLock, Span, StoredObject
from shardmill.params.addresses import is_remote
from shardmill.params.entry import Entry
from shardmill.params.options import Format, Options
from shardmill.params.presets import PRESETS
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, PARAMS, SOURCES_LOCK, Project
from shardmill.sources.listing import local


@dataclass(frozen=True)
class PlacedEntry:
    """An entry with its preset spelt out. `source` is what the lock knows it by."""

    split: str
    position: int
    source: str
    entry: Entry

    @property
    def place(self) -> str:
        return f"{PARAMS}: sources.{self.split}[{self.position}]"

    def folder_of(self, role: str | None) -> str:
        """The folder for a role's files, where paired files from two folders may share names."""
        folders = {address.rpartition("/")[0] for address in self.entry.addresses.values()}
        are_files = all("." in a.rpartition("/")[2] for a in self.entry.addresses.values())
        return "" if role is None or (len(folders) == 1 and are_files) else f"{role}/"


class LockedFile(NamedTuple):
    """A pinned file. `path` and `md5` are those of its file in data/downloads, which may be a pack.

    `span` then says where in the pack it lies.
    """

    name: str
    role: str | None
    path: str
    size: int
    digest: str
    md5: str | None
    generation: int
    link: str | None
    piece: Piece | None
    span: Span | None

    @property
    def is_appended(self) -> bool:
        return bool(self.piece and self.piece.number)


@dataclass(frozen=True)
class LockedEntry:
    """An entry's pinned files, and how to read them."""

    split: str
    format: Format | None
    options: Options
    files: list[LockedFile]


def placed_entries(params: Params) -> list[PlacedEntry]:
    placed = []
    for split, entries in params.sources.items():
        seen: Counter[str] = Counter()
        for position, entry in enumerate(entries):
            chosen = entry.options.model_dump(include={"config", "split"}, exclude_none=True)
            source = _source_of(entry) + "".join(f" {key}={name}" for key, name in chosen.items())
            seen[source] += 1
            source += f" ({seen[source]})" if seen[source] > 1 else ""
            placed.append(PlacedEntry(split, position, source, _spelt_out(entry, split)))
    return placed


def _source_of(entry: Entry) -> str:
    if entry.generator:
        args = f" {json.dumps(entry.args, sort_keys=True)}" if entry.args else ""
        return f"generator {entry.generator}{args}"
    if entry.dataset:  # without `rev`, so that another revision can keep the files that it shares
        chosen = entry.model_dump(include={"split", "where", "decode"}, exclude_defaults=True)
        return f"dataset {entry.dataset} {json.dumps(chosen, sort_keys=True)}".removesuffix(" {}")
    if entry.files:
        return ", ".join(f"{role}: {address}" for role, address in sorted(entry.files.items()))
    return f"preset {entry.preset}" if entry.preset else entry.addresses[None]


def _spelt_out(entry: Entry, split: str) -> Entry:
    if not entry.preset:
        return entry
    name, _, part = entry.preset.partition("/")
    if (part or split) not in PRESETS[name].parts:
        raise Error(
            f"{PARAMS}: sources.{split}: the preset {name} has no part named {split}. "
            f"Write `preset: {name}/train` or `preset: {name}/test`."
        )
    plain = Entry.model_validate(PRESETS[name].keys_of(part or split))
    keys = {key: getattr(plain, key) for key in plain.model_fields_set}
    checksum = entry.checksum or PRESETS[name].checksums(part or split)
    return entry.model_copy(update=keys | {"checksum": checksum})


def pinned_entries(
    project: Project, params: Params, lock: SourcesLock | None = None
) -> list[tuple[PlacedEntry, PinnedEntry]]:
    lock = lock or load_pins(project)
    pairs = []
    for placed in placed_entries(params):
        pinned = lock.entry(placed.split, placed.source)
        if pinned is None:
            raise Error(
                f"{placed.place} is not in {SOURCES_LOCK}. Run the download stage first, "
                "as `dvc repro` does."
            )
        pairs.append((placed, pinned))
    return pairs


def locked_entries(
    project: Project, params: Params, lock: SourcesLock | None = None
) -> list[LockedEntry]:
    """Each entry with its pinned files, which is what the reshuffle stage reads."""
    entries, folder = [], (project / DOWNLOADS).absolute()
    for placed, pinned in pinned_entries(project, params, lock):
        files = locked_files(pinned, placed.split, folder)
        entries.append(LockedEntry(placed.split, placed.entry.format, placed.entry.options, files))
    return entries


def locked_files(pinned: PinnedEntry, split: str, folder: Path) -> list[LockedFile]:
    """An entry's files by name, given the folder of the downloads."""
    files = (file for stored in pinned.objects(split) for file in _files_in(stored, folder))
    return sorted(files, key=attrgetter("name"))


def _files_in(stored: StoredObject, folder: Path) -> Iterator[LockedFile]:
    path, md5 = f"{folder}/{stored.name}", stored.md5
    for p, span in stored.spans():
        yield LockedFile(
            p.name, p.role, path, p.size, p.digest, md5, p.generation, p.link, p.piece, span
        )


def local_paths(project: Project, params: Params) -> list[str]:
    """What the download stage should depend on: raw/, and the other local sources."""
    paths = {"raw"}
    for placed in placed_entries(params):
        for address in placed.entry.addresses.values():
            if not is_remote(address):
                paths.update(local.paths_to_watch(project, address))
    return sorted(
        (path for path in paths if not is_within(os.path.dirname(path), paths)),
        key=lambda path: (path != "raw", path),
    )


def is_within(path: str, folders: set[str]) -> bool:
    return path in folders or any(str(above) in folders for above in Path(path).parents)
