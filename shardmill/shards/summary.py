"""What the reshuffle stage says of its result."""

from collections import Counter
from collections.abc import Iterator, Sequence

from shardmill.base.sizes import format_size
from shardmill.formats.manifest import Generation, Manifest
from shardmill.project import SHARDS
from shardmill.shards.generation import Finished

_CLASSES_SHOWN = 10


def summarise(catalog: Manifest, finished: Sequence[Finished]) -> Iterator[str]:
    written = [generation.plan for generation in finished if generation.is_new]
    for name, split in catalog.splits.items():
        size = format_size(sum(shard.size for shard in split.shards))
        new = [str(plan.inputs.number) for plan in written if name in plan.splits]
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
