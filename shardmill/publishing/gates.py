"""The checks that a build must pass to become a revision."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardmill.base.errors import Error, GateError
from shardmill.base.git import git
from shardmill.base.wording import first_few
from shardmill.formats.manifest import Column, File, Manifest, SourceList, Split
from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.sections import Gates
from shardmill.project import SHARDS, SOURCES_LOCK, Project
from shardmill.publishing.tagged_builds import address_of
from shardmill.revisions.ownership import former_folder
from shardmill.revisions.resolve import open_revision, workspace_objects
from shardmill.sources.pins.changes import gone_empty

log = logging.getLogger(__name__)

_HOW_TO_ACCEPT = (
    "run `shardmill refresh --accept` once, or in Prefect's UI choose Run, Custom run on the "
    "deployment and switch on `accept`"
)


class Loss(NamedTuple):
    """A source that gives fewer rows than it did. `after` is None if it is gone."""

    split: str
    source: str
    before: int
    after: int | None

    def __str__(self) -> str:
        now = "gone" if self.after is None else f"now {self.after:,}"
        return f"{self.source} ({self.before:,} rows, {now})"


def has_same_shards(project: Project, last_tag: str | None) -> bool:
    """Whether there is nothing to judge. A fresh clone that cannot read the tag yet can tell."""
    return bool(last_tag and address_of(project, SHARDS, last_tag) == address_of(project, SHARDS))


def check_gates(
    project: Project, new: Manifest, gates: Gates, last_tag: str | None, accept: bool = False
) -> list[str]:
    """Judge the reshuffle's catalog against the last revision. Returns what `accept` overrode."""
    old, losses, emptied, found = None, [], [], []

    def read_new(file: File) -> bytes:
        return workspace_objects(project).read(file.md5, file.path)

    if last_tag:
        try:
            last = open_revision(project.root, last_tag)
            losses = _losses(last.manifest, last.read, new, read_new)
            old, emptied = last.manifest, _emptied_entries(project, last_tag)
        except Error as error:
            if not accept:
                raise GateError(
                    f"The gates compare this build with {last_tag}, which cannot be read: {error} "
                    f"To publish without comparing, {_HOW_TO_ACCEPT}."
                ) from None
            found.append(f"{last_tag} cannot be read, so the build was not compared with it")
    elif folder := former_folder(project.root):
        found.append(
            f"the project has moved from {folder!r}, and its earlier revisions stay with that "
            "folder, so the build was not compared with them"
        )
    good_records = {
        name: sum(_rows_by_source((g.sources for g in split.generations), read_new).values())
        for name, split in new.splits.items()
        if _quarantined(split)
    }
    found += objections(gates, old, new, losses, emptied, good_records)
    if found and not accept:
        kept = f"{last_tag} is still the latest revision" if last_tag else "nothing was published"
        raise GateError(
            f"A gate stopped this build, and {kept}:{_listed(found)}\n"
            f"If this is meant, {_HOW_TO_ACCEPT}. To allow it from now on, change the gate in "
            "params.yaml."
        )
    if found:
        log.warning("%s", describe_accepted(found))
    return found


def describe_accepted(overridden: Sequence[str]) -> str:
    return f"Accepted, though a gate objected:{_listed(overridden)}" if overridden else ""


def _listed(found: Sequence[str]) -> str:
    return "".join(f"\n  - {objection}" for objection in found)


def objections(
    gates: Gates,
    old: Manifest | None,
    new: Manifest,
    losses: Sequence[Loss] = (),
    emptied_entries: Sequence[str] = (),
    good_records: Mapping[str, int] | None = None,
) -> list[str]:
    """What the gates have against the `new` build, in a sentence each.

    `good_records` by split can differ from its rows, through segments, dedup or a holdout.
    """
    found: list[str] = []
    if old and gates.max_row_drop is not None:
        found += _row_drops(old, new, losses, gates.max_row_drop)
    if old and not gates.allow_schema_change and (changes := list(_schema_changes(old, new))):
        found.append(f"the schema changed: {first_few(changes)} (gates.allow_schema_change)")
    if gates.max_quarantined is not None:
        found += _quarantines(old, new, good_records or {}, gates.max_quarantined)
    emptied = [*emptied_entries, *(f"{s.split}/{s.source}" for s in losses if s.after == 0)]
    if emptied and not gates.allow_empty_source:
        found.append(f"a source has gone empty: {first_few(emptied)} (gates.allow_empty_source)")
    return found


def _row_drops(old: Manifest, new: Manifest, losses: Sequence[Loss], limit: float) -> Iterator[str]:
    for name, split in old.splits.items():
        rows = new.splits[name].rows if name in new.splits else 0
        if split.rows and (drop := (split.rows - rows) / split.rows) > limit:
            shrunk = first_few([str(loss) for loss in losses if loss.split == name])
            cause = f"these shrank: {shrunk}" if shrunk else "no file shrank, so see params.yaml"
            yield (
                f"{name} fell from {split.rows:,} to {rows:,} rows, by {drop:.1%} "
                f"(gates.max_row_drop is {limit:g}); "
                + (cause if name in new.splits else "params.yaml no longer makes that split")
            )


def _schema_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    for name, column in old.columns.items():
        if name not in new.columns:
            yield f"{name!r} is gone"
        elif (before := _type(column)) != (after := _type(new.columns[name])):
            yield f"{name!r} was {before} and is {after}"
    yield from (f"{name!r} is new" for name in new.columns if name not in old.columns)


def _type(column: Column) -> str:
    # Token ids reach a batch as int64, however narrowly they are stored.
    return "tokenized text" if column.tokenizer else column.describe()


def _quarantines(
    old: Manifest | None, new: Manifest, good_records: Mapping[str, int], limit: float
) -> Iterator[str]:
    for name, split in new.splits.items():
        bad = _quarantined(split)
        total = bad + good_records.get(name, split.rows)
        accepted = _quarantined(old.splits[name]) if old and name in old.splits else 0
        if bad > accepted and (share := bad / total) > limit:
            yield (
                f"{name} has {bad:,} of {total:,} records quarantined, {share:.1%} "
                f"(gates.max_quarantined is {limit:g})"
            )


def _quarantined(split: Split) -> int:
    return sum(generation.quarantined for generation in split.generations)


def _emptied_entries(project: Project, last_tag: str) -> list[str]:
    """The entries that had files at the tag, and have none now."""
    new = SourcesLock.load(project / SOURCES_LOCK)
    if all(entry.files for entries in new.splits.values() for entry in entries):
        return []
    # Judged against the tag, as a `dvc repro` may have rewritten the lock on disk since.
    content = git(project.root, "cat-file", "blob", f"refs/tags/{last_tag}:./{SOURCES_LOCK}")
    old = SourcesLock.from_bytes(os.fsencode(content), f"{SOURCES_LOCK} at {last_tag}")
    return gone_empty(old, new)


def _losses(
    old: Manifest,
    read_old: Callable[[File], bytes],
    new: Manifest,
    read_new: Callable[[File], bytes],
) -> list[Loss]:
    """The sources that lost rows, largest loss first. Only changed generations are read."""
    losses = []
    for name, split in old.splits.items():
        old_lists = {generation.sources for generation in split.generations}
        new_lists = {g.sources for g in new.splits.get(name, Split(generations=())).generations}
        after = _rows_by_source(new_lists - old_lists, read_new)
        losses += [
            Loss(name, source, rows, after.get(source))
            for source, rows in sorted(_rows_by_source(old_lists - new_lists, read_old).items())
            if after.get(source, 0) < rows
        ]
    return sorted(losses, key=lambda loss: (loss.after or 0) - loss.before)


def _rows_by_source(lists: Iterable[File], read: Callable[[File], bytes]) -> dict[str, int]:
    documents = (SourceList.from_bytes(read(file), file.path) for file in lists)
    return {source.name: source.rows for document in documents for source in document.sources}
