"""The reshuffle stage's result, and its summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from shardmill.base.sizes import format_size
from shardmill.base.step_result import StepResult
from shardmill.base.text import visible
from shardmill.base.wording import abridged, counted, first_few
from shardmill.formats.manifest import Column, Generation, Manifest
from shardmill.kinds.preview import length_unit
from shardmill.project import SHARDS
from shardmill.shards.step_totals import StepTotals

_CLASSES_SHOWN = 10
_COLUMNS_SHOWN = 20


@dataclass(frozen=True)
class Reshuffled(StepResult):
    """The catalog of the shards, and what the stage did for it."""

    catalog: Manifest  # as it is stored: the last build's, if the two differ only in their notes
    as_built: Manifest  # with this build's own notes
    written: Mapping[str, Sequence[int]]  # by split, the generations that were not reused
    tokenized: Mapping[str, int]  # by library, the texts that this build encoded
    steps: StepTotals
    unbuilt_bytes: int  # the size of the sources that no earlier build had read

    def describe(self) -> str:
        lines = [*_lines(self.as_built, self.written), *self.steps.lines()]
        if shares := [f"{texts:,} by {name}" for name, texts in sorted(self.tokenized.items())]:
            lines.append(f"texts tokenized: {', '.join(shares)}")
        return "\n".join(lines)


def _lines(catalog: Manifest, written: Mapping[str, Sequence[int]]) -> Iterator[str]:
    for name, split in catalog.splits.items():
        size = format_size(sum(shard.size for shard in split.shards))
        new = [str(number) for number in written.get(name, ())]
        noun = "generation" if len(new) == 1 else "generations"
        wrote = f"wrote {noun} {first_few(new)} whole, " if new else ""
        kept = len(split.generations) - len(new)
        work = f"; {wrote}kept {kept} unchanged" if kept else ""
        yield f"{name}: {split.rows:,} rows in {len(split.shards)} shard(s), {size}{work}"
        counts = _counts(name, split.generations, catalog.columns)
        counts.update(
            {f"rows are also in {k}": n for k, n in catalog.overlap.get(name, {}).items()}
        )
        yield from (f"  {count:,} {what}" for what, count in counts.items() if count)
    yield from (f"parent: {visible(str(parent))}" for parent in catalog.parents)
    yield f"columns: {_columns(catalog.columns)}"
    for name, classes in islice(catalog.classes.items(), _COLUMNS_SHOWN):
        shown = ", ".join(map(repr, classes[:_CLASSES_SHOWN]))
        more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
        yield f"{len(classes):,} classes in {name}: {shown}{more}"
    if len(catalog.classes) > _COLUMNS_SHOWN:
        yield f"classes in {len(catalog.classes) - _COLUMNS_SHOWN:,} more column(s)"


def _columns(columns: Mapping[str, Column]) -> str:
    """Each column with its type. Of a wide table, each type with its first few columns."""
    if len(columns) <= _COLUMNS_SHOWN:
        return ", ".join(f"{name} ({column.describe()})" for name, column in columns.items())
    by_type: dict[str, list[str]] = {}
    for name, column in columns.items():
        by_type.setdefault(column.describe(), []).append(name)
    lines = [f"{described}: {first_few(names, 3)}" for described, names in by_type.items()]
    listed = abridged(lines, _COLUMNS_SHOWN, "\n  ")
    return f"{len(columns):,}\n  {listed}"


def _counts(
    split: str, generations: Sequence[Generation], columns: Mapping[str, Column]
) -> Counter[str]:
    counts: Counter[str] = Counter()
    for generation in generations:
        counts["duplicates left out"] += generation.duplicates
        counts[f"bad records, listed in {SHARDS}/{split}/*/quarantine.jsonl"] += (
            generation.quarantined
        )
        counts.update(generation.counts)
        for column, rows in generation.cut_rows.items():
            lost = sum(g.cut_tokens.get(column, 0) for g in generations)
            unit = length_unit(columns[column])
            fate = f"truncated, losing {counted(lost, unit)}" if lost else "split into segments"
            counts[f"long rows of {column!r} {fate}"] += rows
    return counts
