"""What changed between two revisions: sources, rows, schema, classes and lengths."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.base.wording import first_few
from shardmill.formats.columns_lock import digest
from shardmill.formats.manifest import Column, File
from shardmill.revisions.revision import Revision
from shardmill.revisions.row_matching import RowMatching
from shardmill.revisions.split_index import length_histogram

_NAMES_SHOWN = 10


@dataclass(frozen=True)
class NameChanges:
    """The names whose values were added, changed or removed between two mappings."""

    added: list[str]
    changed: list[str]
    removed: list[str]

    @classmethod
    def between(cls, before: Mapping[str, object], after: Mapping[str, object]) -> "NameChanges":
        return cls(
            [name for name in after if name not in before],
            [name for name in after if name in before and before[name] != after[name]],
            [name for name in before if name not in after],
        )

    def describe(self, what: str) -> Iterator[str]:
        for how, names in asdict(self).items():
            if names:
                yield f"{what} {how}: {first_few(names, _NAMES_SHOWN)}"


@dataclass(frozen=True)
class RowChanges:
    """How many rows were added, removed and changed, matched by `key` or else by their place."""

    added: int
    removed: int
    changed: int
    key: str | None

    @classmethod
    def count(cls, matching: RowMatching) -> "RowChanges":
        added = removed = changed = 0
        for matches in matching.matches():
            added += len(matches.added)
            removed += len(matches.removed)
            changed += int(matches.is_changed.sum())
        return cls(added, removed, changed, matching.key)

    def describe(self) -> str:
        counts = f"{self.added:,} added, {self.removed:,} removed, {self.changed:,} changed"
        if self.key is None and self.added and self.removed:
            return f"{counts} (without rows.key, all the rows of an edited file are new)"
        return counts


@dataclass(frozen=True)
class SplitDiff:
    """What changed in one split.

    A pair is (before, after). A split that a revision lacks counts as empty.
    """

    rows: tuple[int, int]
    row_changes: RowChanges | None
    quarantined: tuple[int, int]
    sources: NameChanges
    lengths: tuple[dict[str, int] | None, dict[str, int] | None]
    class_rows: dict[str, dict[str, tuple[int, int]]]  # only the counts that changed
    shards_kept: int
    shards_new: int
    new_bytes: int

    def describe(self) -> Iterator[str]:
        yield f"rows: {_change(*self.rows)}"
        if self.row_changes:
            yield f"  {self.row_changes.describe()}"
        if any(self.quarantined):
            yield f"quarantined: {_change(*self.quarantined)}"
        yield from self.sources.describe("sources")
        before, after = (lengths or {} for lengths in self.lengths)
        if before != after:
            pairs = (f"{k} {before.get(k, '-')} -> {after.get(k, '-')}" for k in after or before)
            yield f"lengths: {', '.join(pairs)}"
        for column, counts in self.class_rows.items():
            largest = sorted(counts, key=lambda name: -abs(counts[name][1] - counts[name][0]))
            changes = [
                f"{visible(name)} {counts[name][1] - counts[name][0]:+,}"
                for name in largest[:_NAMES_SHOWN]
            ]
            more = " and more" if len(counts) > _NAMES_SHOWN else ""
            yield f"rows by {visible(column)}: {', '.join(changes)}{more}"
        yield (
            f"shards: {self.shards_kept:,} kept, {self.shards_new:,} new "
            f"({format_size(self.new_bytes)})"
        )


@dataclass(frozen=True)
class Diff:
    """What changed between two revisions."""

    tags: tuple[str | None, str | None]
    revisions: tuple[str, str]
    schema: dict[str, tuple[str | None, str | None]]  # only the columns that changed
    classes: dict[str, NameChanges]  # "changed" here means renumbered
    splits: dict[str, SplitDiff]

    @property
    def is_empty(self) -> bool:
        return self.revisions[0] == self.revisions[1]

    def to_json(self) -> dict[str, Any]:
        return {"identical": self.is_empty, **asdict(self)}

    def describe(self) -> str:
        a, b = (tag or digest[:12] for tag, digest in zip(self.tags, self.revisions, strict=True))
        if self.is_empty:
            return f"{a} and {b} are the same revision."
        lines = [f"{a} -> {b}"]
        for name, (before, after) in self.schema.items():
            lines.append(f"column {visible(name)}: {before or 'absent'} -> {after or 'absent'}")
        for name, classes in self.classes.items():
            lines += classes.describe(f"classes of {visible(name)}")
        for name, split in self.splits.items():
            lines += [name, *(f"  {line}" for line in split.describe())]
        return "\n".join(lines)


def diff(a: Revision, b: Revision, match_rows: bool = False) -> Diff:
    """Compare two revisions. Only `match_rows` reads shards, and none that both revisions have."""
    before, after = a.manifest, b.manifest
    schema = {}
    for name in {**before.columns, **after.columns}:
        old, new = _describe(before.columns.get(name)), _describe(after.columns.get(name))
        if old != new:
            schema[name] = (old, new)
    classes = {
        column: NameChanges.between(_numbers(a, column), _numbers(b, column))
        for column in {**before.classes, **after.classes}
        if before.classes.get(column) != after.classes.get(column)
    }
    names = {**before.splits, **after.splits}
    splits = {name: _split_diff(a, b, name, match_rows) for name in names}
    return Diff((a.tag, b.tag), (a.digest, b.digest), schema, classes, splits)


class _SplitSummary:
    """What is compared of one revision's split. `sources` leaves out the `shared` lists of them."""

    def __init__(self, revision: Revision, split: str, shared: set[str]) -> None:
        self.rows = self.quarantined = 0
        self.shards: dict[str, int] = {}
        self.sources: dict[str, dict[str, str]] = {}
        self.class_rows: dict[str, dict[str, int]] = {}
        self.lengths: dict[str, int] | None = None
        if split not in revision.manifest.splits:
            return
        reader = revision.split(split)
        self.lengths = _summarise(*length_histogram(reader))
        for g, generation in enumerate(reader.generations):
            self.rows += generation.rows
            self.quarantined += generation.quarantined
            self.shards |= {shard.md5: shard.size for shard in generation.shards}
            if generation.sources.md5 not in shared:
                self.sources |= {source.name: source.digests for source in reader.sources(g)}
            for column, counts in generation.class_counts.items():
                rows = self.class_rows.setdefault(column, {})
                for name, count in zip(_numbers(revision, column), counts, strict=False):
                    rows[name] = rows.get(name, 0) + count


def _source_lists(revision: Revision, split: str) -> set[str]:
    found = revision.manifest.splits.get(split)
    return {generation.sources.md5 for generation in found.generations} if found else set()


def _split_diff(a: Revision, b: Revision, split: str, match_rows: bool) -> SplitDiff:
    shared = _source_lists(a, split) & _source_lists(b, split)
    before, after = _SplitSummary(a, split, shared), _SplitSummary(b, split, shared)
    class_rows = {}
    for column in {**before.class_rows, **after.class_rows}:
        old, new = before.class_rows.get(column, {}), after.class_rows.get(column, {})
        pairs = {name: (old.get(name, 0), new.get(name, 0)) for name in {**old, **new}}
        if changed := {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}:
            class_rows[column] = changed
    new_sizes = [size for md5, size in after.shards.items() if md5 not in before.shards]
    return SplitDiff(
        rows=(before.rows, after.rows),
        row_changes=RowChanges.count(RowMatching.of(a, b, split)) if match_rows else None,
        quarantined=(before.quarantined, after.quarantined),
        sources=NameChanges.between(before.sources, after.sources),
        lengths=(before.lengths, after.lengths),
        class_rows=class_rows,
        shards_kept=len(after.shards) - len(new_sizes),
        shards_new=len(new_sizes),
        new_bytes=sum(new_sizes),
    )


def _numbers(revision: Revision, column: str) -> dict[str, int]:
    return {str(name): i for i, name in enumerate(revision.manifest.classes.get(column, ()))}


def _summarise(lengths: np.ndarray, counts: np.ndarray) -> dict[str, int] | None:
    if not len(lengths):
        return None
    reached = counts.cumsum()
    shares = {"min": 0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
    return {name: int(lengths[reached.searchsorted(s * reached[-1])]) for name, s in shares.items()}


def _describe(column: Column | None) -> str | None:
    if column is None:
        return None
    words = [column.describe()]
    if tokenizer := column.tokenizer:
        words.append(f"tokenizer {tokenizer.md5[:8] if isinstance(tokenizer, File) else tokenizer}")
    if column.max_length is not None:
        words.append(f"max_length {column.max_length}")
    if isinstance(column.mean, tuple):
        words.append(f"moments {digest(column.mean, column.std)[:8]}")
    elif column.mean is not None:
        words.append(f"mean {column.mean}, std {column.std}")
    return ", ".join(words)


def _change(before: int, after: int) -> str:
    return f"{before:,} -> {after:,} ({after - before:+,})" if before != after else f"{after:,}"
