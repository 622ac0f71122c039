"""The checksum stage: hold every downloaded file against its pin and its declared digest."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import xxhash

from shardmill.base.digests import hash_file
from shardmill.base.disk import sweep, write_bytes
from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.step_result import StepResult
from shardmill.base.values import Value
from shardmill.base.wording import abridged, counted
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import PinnedEntry, SourcesLock
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, SOURCES_LOCK, VERIFIED, Project
from shardmill.sources.jobs import map_here
from shardmill.sources.keeping.cached import CachedDownloads
from shardmill.sources.keeping.checked import to_read
from shardmill.sources.keeping.store import Store, own_store
from shardmill.sources.listing.placement import PlacedEntry, pinned_entries

_MOST_LISTED = 20


class VerifiedSplit(Value):
    """`digest` covers each file's entry, name, role, digest and generation."""

    files: int
    size: int
    digest: str


class Verified(Document):
    splits: dict[str, VerifiedSplit]


class Check(NamedTuple):
    name: str  # below data/downloads
    size: int
    pinned: str
    declared: str | None
    generation: str  # stands for its generation's files and the settings that they are read by


class FailedCheck(NamedTuple):
    check: Check
    message: str
    is_damage: bool


@dataclass(frozen=True)
class Checksummed(StepResult):
    """The lock whose files have all matched their pins, and how many those are."""

    lock: SourcesLock
    files: int
    size: int

    def describe(self) -> str:
        return f"{counted(self.files, 'file')} verified ({format_size(self.size)})"


def checksum(project: Project, params: Params, runner: Runner, lock: SourcesLock) -> Checksummed:
    checks, unproven, entries = [], [], list(pinned_entries(project, params, lock))
    generations = _generation_keys(params, entries)
    splits: dict[str, list[PinnedEntry]] = {split: [] for split in params.sources}
    for placed, pinned in entries:
        splits[placed.split].append(pinned)
        starts = {r: pinned.prefix + placed.folder_of(r) for r in {p.role for p in pinned.files}}
        for pin in pinned.files:
            declared = placed.entry.declared(pin.name.removeprefix(starts[pin.role]))
            name, key = f"{placed.split}/{pin.name}", generations[placed.split, pin.generation]
            checks.append(Check(name, pin.size, pin.digest, declared, key))
            if declared not in (None, pin.digest, pin.checksum):
                unproven.append(checks[-1])
    if project.remote_only:  # a file is hashed as it is pinned, and whenever it is fetched
        unsure, checked, check = unproven, None, partial(_check_stored, own_store(project))
    else:
        unsure, checked = to_read(project, checks)
        check = partial(_check_laid_out, os.path.abspath(project / DOWNLOADS))
    results = map_here(runner, "checksum", check, unsure, params.runtime.workers)
    if failures := list(filter(None, results)):
        (project / VERIFIED).unlink(missing_ok=True)
        _remove_damaged(project, [failure.check for failure in failures if failure.is_damage])
        raise Error(abridged([failure.message for failure in failures], _MOST_LISTED, "\n"))
    sweep((project / VERIFIED).parent)
    verified = Verified(splits={split: _summarise(entries) for split, entries in splits.items()})
    write_bytes(project / VERIFIED, verified.to_bytes())
    if checked:
        checked.save(project)
    return Checksummed(lock, len(checks), sum(check.size for check in checks))


def _generation_keys(
    params: Params, entries: list[tuple[PlacedEntry, PinnedEntry]]
) -> dict[tuple[str, int], str]:
    settings = params.model_dump_json(include={"columns", "rows", "shuffle"})
    parts: dict[tuple[str, int], list[str]] = {}
    for placed, pinned in entries:
        options = placed.entry.options.model_dump_json()
        for pin in pinned.files:
            parts.setdefault((placed.split, pin.generation), [settings]).append(
                f"{pin.name} {pin.digest} {options}"
            )
    return {key: xxhash.xxh3_64_hexdigest(repr(lines).encode()) for key, lines in parts.items()}


def _check_laid_out(folder: str, check: Check) -> FailedCheck | None:
    return _check(f"{folder}/{check.name}", check)


def _check_stored(store: Store, check: Check) -> FailedCheck | None:
    with store.reading(check.pinned) as path:
        return _check(path, check)


def _check(path: str, check: Check) -> FailedCheck | None:
    shown, declared = f"{DOWNLOADS}/{check.name}", [check.declared] if check.declared else []
    try:
        hasher = hash_file(path, declared)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return FailedCheck(check, f"{shown} is missing. Run `dvc repro` to fetch it again.", False)
    if mismatch := hasher.mismatch([check.pinned]):
        message = (
            f"{shown} does not match {SOURCES_LOCK}: {mismatch}. It was edited or damaged on "
            "disk, and has been removed. Run `dvc repro` to fetch that file again."
        )
        return FailedCheck(check, message, True)
    if mismatch := hasher.mismatch(declared):
        message = (
            f"{shown} does not match its checksum in params.yaml: {mismatch}. Restore the "
            "source or, if the change is meant, update the checksum."
        )
        return FailedCheck(check, message, False)
    return None


def _remove_damaged(project: Project, checks: list[Check]) -> None:
    """The store and DVC's cache share the file by links, and would hand the damage back."""
    store, cached = own_store(project), CachedDownloads(project)
    for check in checks:
        (project / DOWNLOADS / check.name).unlink(missing_ok=True)
        copy = store.path(check.pinned)
        if os.path.exists(copy) and hash_file(copy).digest() != check.pinned:
            store.discard(check.pinned)
        cached.discard_if_damaged(check.name)


def _summarise(entries: list[PinnedEntry]) -> VerifiedSplit:
    listing = [[(p.name, p.role, p.digest, p.generation) for p in e.files] for e in entries]
    sizes = [pin.size for entry in entries for pin in entry.files]
    digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    return VerifiedSplit(files=len(sizes), size=sum(sizes), digest=f"sha256:{digest}")
