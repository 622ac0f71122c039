"""The checks that a build must pass to become a revision."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from shardmill.base.errors import Error
from shardmill.base.git import git
from shardmill.params.sections import Gates
from shardmill.project import CATALOG, SHARDS, SOURCES_LOCK, Project
from shardmill.publishing.tagging import address_of
from shardmill.revisions.resolve import open_revision
from shardmill.stored.manifest import Column, File, Manifest, SourceList, Split
from shardmill.stored.sources_lock import SourcesLock

_NAMES_SHOWN = 5


def check_gates(project: Project, gates: Gates, last_tag: str | None) -> None:
    """Judge the reshuffle stage's catalog against the last revision."""
    if last_tag and address_of(project, SHARDS, last_tag) == address_of(project, SHARDS):
        return  # also in a fresh clone, which has rebuilt the revision but cannot yet read it
    new = Manifest.from_bytes((project / CATALOG).read_bytes(), CATALOG)
    old, emptied = None, []

    def read_new(file: File) -> bytes:
        return (project / file.path).read_bytes()

    if last_tag:
        try:
            last = open_revision(project.root, last_tag)
            old = last.manifest
            if not gates.allow_empty_source:
                emptied += _emptied_entries(project, last_tag)
                emptied += _emptied(old, last.read, new, read_new)
        except Error as error:
            raise Error(
                f"The gates compare this build with {last_tag}, which cannot be read: {error} "
                "To publish without comparing, run `shardmill refresh --accept`."
            ) from None
    good_records = {
        name: sum(_rows_by_source((g.sources for g in split.generations), read_new).values())
        for name, split in new.splits.items()
        if _quarantined(split)
    }
    if found := objections(gates, old, new, emptied, good_records):
        kept = f"{last_tag} is still the latest revision" if last_tag else "nothing was published"
        raise Error(
            f"A gate stopped this build, and {kept}:\n"
            + "".join(f"  - {objection}\n" for objection in found)
            + "If this is meant, run `shardmill refresh --accept` once, or change the gate in "
            "params.yaml."
        )


def objections(
    gates: Gates,
    old: Manifest | None,
    new: Manifest,
    emptied: Sequence[str] = (),
    good_records: Mapping[str, int] | None = None,
) -> list[str]:
    """`good_records` by split can differ from its rows, through segments, dedup or a holdout."""
    found: list[str] = []
    if old and gates.max_row_drop is not None:
        found += _row_drops(old, new, gates.max_row_drop)
    if old and not gates.allow_schema_change and (changes := list(_schema_changes(old, new))):
        found.append(f"the schema changed: {_some(changes)} (gates.allow_schema_change)")
    if gates.max_quarantined is not None:
        found += _quarantines(old, new, good_records or {}, gates.max_quarantined)
    if emptied and not gates.allow_empty_source:
        found.append(f"a source has gone empty: {_some(emptied)} (gates.allow_empty_source)")
    return found


def _row_drops(old: Manifest, new: Manifest, limit: float) -> Iterator[str]:
    for name, split in old.splits.items():
        rows = new.splits[name].rows if name in new.splits else 0
        if split.rows and (drop := (split.rows - rows) / split.rows) > limit:
            yield (
                f"{name} fell from {split.rows:,} to {rows:,} rows, by {drop:.1%} "
                f"(gates.max_row_drop is {limit:g})"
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
    # Judged against the tag, as a `dvc repro` may have rewritten the lock on disk since.
    content = git(project.root, "cat-file", "blob", f"refs/tags/{last_tag}:./{SOURCES_LOCK}")
    old = SourcesLock.from_bytes(os.fsencode(content), f"{SOURCES_LOCK} at {last_tag}")
    return [
        f"{split}: {entry.source}"
        for split, entries in SourcesLock.load(project / SOURCES_LOCK).splits.items()
        for entry in entries
        if not entry.files and (before := old.entry(split, entry.source)) and before.files
    ]


def _emptied(
    old: Manifest,
    read_old: Callable[[File], bytes],
    new: Manifest,
    read_new: Callable[[File], bytes],
) -> Iterator[str]:
    """Sources that gave rows before, and are still there but give none."""
    for name in sorted(old.splits.keys() & new.splits.keys()):
        old_lists = {generation.sources for generation in old.splits[name].generations}
        new_lists = {generation.sources for generation in new.splits[name].generations}
        after = _rows_by_source(new_lists - old_lists, read_new)
        if empty := sorted(source for source, rows in after.items() if not rows):
            before = _rows_by_source(old_lists - new_lists, read_old)
            yield from (f"{name}/{source}" for source in empty if before.get(source))


def _rows_by_source(lists: Iterable[File], read: Callable[[File], bytes]) -> dict[str, int]:
    documents = (SourceList.from_bytes(read(file), file.path) for file in lists)
    return {source.name: source.rows for document in documents for source in document.sources}


def _some(items: Sequence[str]) -> str:
    more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
