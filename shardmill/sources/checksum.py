"""The checksum stage: hold every downloaded file against its pin and its declared digest."""

import hashlib
import json
import os
import sys
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, NamedTuple

import xxhash

from shardmill.base.digests import READ_BYTES, Hasher
from shardmill.base.disk import sweep, write_bytes
from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.step_result import StepResult
from shardmill.base.values import Value
from shardmill.base.wording import abridged, counted
from shardmill.content.store import store_of
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import PinnedEntry, SourcesLock
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, SOURCES_LOCK, VERIFIED, Project
from shardmill.sources.jobs import map_here
from shardmill.sources.keeping.checked import ExpectedFile, ExpectedSource, files_to_hash
from shardmill.sources.listing.placement import PlacedEntry, pinned_entries

_MOST_LISTED = 20


class VerifiedSplit(Value):
    """A split in data/verified.json. `digest` covers each file's pin and generation."""

    files: int
    size: int
    digest: str


class Verified(Document):
    """The content of data/verified.json."""

    splits: dict[str, VerifiedSplit]


class FailedCheck(NamedTuple):
    """A download that is missing, damaged, or not what params.yaml declares."""

    check: ExpectedFile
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
    """Check the downloads that may have changed, and write data/verified.json."""
    entries = pinned_entries(project, params, lock)
    _require_distinct_md5s(lock)
    checks = _checks(project, params, entries)
    # A file that is not kept here was hashed as it was pinned, and is whenever it is fetched.
    unsure, this_pass = files_to_hash(
        project, [check for check in checks if os.path.isabs(check.place)]
    )
    elsewhere = (check for check in checks if not os.path.isabs(check.place))
    unsure += [check for check in elsewhere if not all(s.is_proven for s in check.sources)]
    work = partial(_check, Exchange.of_project(project))
    results = map_here(runner, "checksum", work, unsure, params.runtime.workers)
    if failures := list(filter(None, results)):
        (project / VERIFIED).unlink(missing_ok=True)
        _remove_damaged(project, [failure.check for failure in failures if failure.is_damage])
        raise Error(abridged([failure.message for failure in failures], _MOST_LISTED, "\n"))
    splits: dict[str, list[PinnedEntry]] = {split: [] for split in params.sources}
    for placed, pinned in entries:
        splits[placed.split].append(pinned)
    sweep((project / VERIFIED).parent)
    verified = Verified(splits={split: _summarise(entries) for split, entries in splits.items()})
    write_bytes(project / VERIFIED, verified.to_bytes())
    this_pass.save(project)
    files = sum(len(check.sources) for check in checks)
    return Checksummed(lock, files, sum(check.size for check in checks))


def _checks(
    project: Project, params: Params, entries: list[tuple[PlacedEntry, PinnedEntry]]
) -> list[ExpectedFile]:
    store, folder = store_of(project), os.path.abspath(project / DOWNLOADS)
    checks, generations = [], _generation_keys(params, entries)
    for placed, pinned in entries:
        starts = {r: pinned.prefix + placed.folder_of(r) for r in {p.role for p in pinned.files}}
        for stored in pinned.objects(placed.split):
            sources = []
            for pin in stored.pins:
                declared = placed.entry.declared(pin.name.removeprefix(starts[pin.role]))
                is_proven = declared in (None, pin.digest, pin.checksum)
                name = f"{placed.split}/{pin.name}"
                sources.append(ExpectedSource(name, pin.size, pin.digest, declared, is_proven))
            checks.append(
                ExpectedFile(
                    stored.name,
                    stored.size,
                    stored.md5 or "",
                    sources,
                    stored.is_pack,
                    generations[placed.split, stored.pins[0].generation],
                    store.locate(stored.md5, f"{folder}/{stored.name}"),
                )
            )
    return checks


def _require_distinct_md5s(lock: SourcesLock) -> None:
    pins, first = lock.by_path(), dict[str, str]()
    for name, pin in pins.items():
        if pin.md5 and pins[other := first.setdefault(pin.md5, name)].digest != pin.digest:
            raise Error(
                f"{other} and {name} differ, but have the same MD5, so DVC cannot keep "
                "both. Put one of them in an archive, or leave it out."
            )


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


def _check(exchange: Exchange, check: ExpectedFile) -> FailedCheck | None:
    try:
        with exchange.reading(check.place) as path, open(path, "rb") as stream:
            for source in check.sources:
                # The last one takes in all the rest, so that appended bytes show.
                size = sys.maxsize if source is check.sources[-1] else source.size
                if failure := _judge(check, source, _hashed(stream, size, source)):
                    return failure
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        message = f"{DOWNLOADS}/{check.name} is missing. Run `dvc repro` to fetch it again."
        return FailedCheck(check, message, False)
    return None


def _hashed(stream: BinaryIO, size: int, source: ExpectedSource) -> Hasher:
    hasher = Hasher([source.declared] if source.declared else [])
    while chunk := stream.read(min(READ_BYTES, size - hasher.size)):
        hasher.update(chunk)
    return hasher


def _judge(check: ExpectedFile, source: ExpectedSource, hasher: Hasher) -> FailedCheck | None:
    shown = f"{source.name} in " if check.is_pack else ""
    shown += f"{DOWNLOADS}/{check.name}"
    if mismatch := hasher.mismatch([source.pinned]):
        message = (
            f"{shown} does not match {SOURCES_LOCK}: {mismatch}. It was edited or damaged on "
            "disk, and has been removed. Run `dvc repro` to fetch that file again."
        )
        return FailedCheck(check, message, True)
    if source.declared and (mismatch := hasher.mismatch([source.declared])):
        message = (
            f"{shown} does not match its checksum in params.yaml: {mismatch}. Restore the "
            "source or, if the change is meant, update the checksum."
        )
        return FailedCheck(check, message, False)
    return None


def _remove_damaged(project: Project, checks: list[ExpectedFile]) -> None:
    """Remove damaged downloads, also from the store and DVC's cache, which link to them."""
    store = store_of(project)
    for check in checks:
        (project / DOWNLOADS / check.name).unlink(missing_ok=True)
        if check.md5:
            store.discard_if_damaged(check.md5)


def _summarise(entries: list[PinnedEntry]) -> VerifiedSplit:
    listing: list[object] = [
        [(p.name, p.role, p.digest, p.generation) for p in e.files] for e in entries
    ]
    listing += [[entry.parent.model_dump_json()] for entry in entries if entry.parent]
    sizes = [pin.size for entry in entries for pin in entry.files]
    digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    return VerifiedSplit(files=len(sizes), size=sum(sizes), digest=f"sha256:{digest}")
