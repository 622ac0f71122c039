"""The reshuffle stage's result, and its summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardmill.base.sizes import format_size
from shardmill.base.step_result import StepResult
from shardmill.formats.manifest import Generation, Manifest
from shardmill.project import SHARDS

_CLASSES_SHOWN = 10


@dataclass(frozen=True)
class Reshuffled(StepResult):
    """The catalog of the shards, and what the stage did for it."""

    catalog: Manifest  # as it is stored: the last build's, if the two differ only in their notes
    as_built: Manifest  # with this build's own notes
    written: Mapping[str, Sequence[int]]  # by split, the generations that were not reused

    def describe(self) -> str:
        return "\n".join(_lines(self.as_built, self.written))


def _lines(catalog: Manifest, written: Mapping[str, Sequence[int]]) -> Iterator[str]:
    for name, split in catalog.splits.items():
        size = format_size(sum(shard.size for shard in split.shards))
        new = [str(number) for number in written.get(name, ())]
        wrote = f"wrote generation {', '.join(new)} whole, " if new else ""
        kept = len(split.generations) - len(new)
        work = f"; {wrote}kept {kept} unchanged" if kept else ""
        yield f"{name}: {split.rows:,} rows in {len(split.shards)} shard(s), {size}{work}"
        counts = _counts(name, split.generations)
        counts.update(
            {f"rows are also in {k}": n for k, n in catalog.overlap.get(name, {}).items()}
        )
        yield from (f"  {count:,} {what}" for what, count in counts.items() if count)
    described = (f"{name} ({column.describe()})" for name, column in catalog.columns.items())
    yield f"columns: {', '.join(described)}"
    for name, classes in catalog.classes.items():
        shown = ", ".join(map(repr, classes[:_CLASSES_SHOWN]))
        more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
        yield f"{len(classes):,} classes in {name}: {shown}{more}"


def _counts(split: str, generations: Sequence[Generation]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for generation in generations:
        counts["duplicates left out"] += generation.duplicates
        counts[f"bad records, listed in {SHARDS}/{split}/*/quarantine.jsonl"] += (
            generation.quarantined
        )
        counts.update(generation.counts)
        for column, rows in generation.cut_rows.items():
            lost = sum(g.cut_tokens.get(column, 0) for g in generations)
            fate = f"truncated, losing {lost:,} tokens" if lost else "split into segments"
            counts[f"long rows of {column!r} {fate}"] += rows
    return counts
