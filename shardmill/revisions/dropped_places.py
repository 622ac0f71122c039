"""Where a split's dropped rows lie in their sources, and why each was dropped."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error, suggest
from shardmill.formats.dropped_rows import DEDUP, OVERFLOW, QUARANTINE, SCHEMA, read_dropped
from shardmill.formats.manifest import (
    POSITION_BITS,
    DroppedFile,
    Generation,
    Manifest,
    SourceRecord,
)
from shardmill.revisions.revision import Revision

NOTES = pa.schema(
    {"step": pa.string(), "source": pa.string(), "position": pa.int64(), "reason": pa.string()}
)
_LEFT_OUT = "rows left out by "  # starts the count of a step's dropped rows, also in 0.2.0


class DroppedPlaces:
    """The record of the rows that one split's sources lost. It reads no source."""

    def __init__(self, revision: Revision, split: str) -> None:
        self.revision, self.split = revision, split
        self.generations = revision.split(split).generations
        self._sources = cache(self._read_sources)

    @property
    def is_holdout(self) -> bool:
        """Whether its rows come from train's sources, under which any dropped ones are listed."""
        train = self.revision.manifest.splits.get("train")
        if train is None or self.split == "train":
            return False
        origins = {g.built_from.inputs for g in train.generations if g.built_from}
        return any(g.built_from and g.built_from.inputs in origins for g in self.generations)

    def _parts_of(self, generation: Generation) -> list[Generation]:
        """A generation, and those that a holdout took from the same sources."""
        origin, every = generation.built_from, self.revision.manifest.generations()
        if origin is None:
            return [generation]
        return [g for g in every if g.built_from and g.built_from.inputs == origin.inputs]

    def unrecorded(self) -> int:
        """Count the rows that an earlier release dropped, which kept no record of them."""
        count = 0
        for generation in () if self.is_holdout else self.generations:
            if not generation.dropped:
                by_steps = (n for what, n in generation.counts.items() if _LEFT_OUT in what)
                count += generation.quarantined + sum(by_steps)
            if not generation.repeats:
                count += sum(part.duplicates for part in self._parts_of(generation))
        return count

    def require_step(self, step: str) -> None:
        """Refuse a name that no step of the revision has."""
        own = [step.name for g in self.revision.manifest.generations() for step in g.steps]
        if step not in (names := list(dict.fromkeys([*own, QUARANTINE, OVERFLOW, DEDUP]))):
            raise Error(f"{self.revision.name} has no step {step!r}. {suggest(step, names)}")

    def batches(self, generation: Generation, step: str | None = None) -> Iterator[pa.RecordBatch]:
        """A generation's records, or those of one step, by source and position."""
        if step == DEDUP:
            return self._read(generation.repeats)
        if step is None:
            return _merged(self._read(generation.dropped), self._read(generation.repeats))
        own = (b.filter(pc.equal(b["step"], step)) for b in self._read(generation.dropped))
        return filter(len, own)

    def notes(self, generation: Generation, records: pa.RecordBatch) -> pa.RecordBatch:
        """Spell records as `NOTES`. The reason for a duplicate names the row that was kept."""
        numbers, reasons = records["source"].to_pylist(), records["reason"]
        names = [self.source(self.split, generation.number, number).name for number in numbers]
        if records["kept_split"].null_count < len(records):
            reasons = pa.array(map(self._reason, records.to_pylist()))
        return pa.record_batch([records["step"], names, records["position"], reasons], NOTES)

    def generation(self, split: str, number: int) -> Generation:
        found = self.revision.manifest.splits.get(split)
        for generation in found.generations if found else ():
            if generation.number == number:
                return generation
        raise self._damaged(f"generation {number} of {split}")

    def source(self, split: str, generation: int, number: int) -> SourceRecord:
        sources = self._sources(split, generation)
        if not 0 <= number < len(sources):
            raise self._damaged(f"source {number} in {split}")
        return sources[number]

    def _reason(self, record: dict[str, Any]) -> str:
        split, position = record["kept_split"], record["kept_position"]
        if split is None:
            return str(record["reason"])
        kept = self.source(split, record["kept_generation"], record["kept_source"])
        reason = f"{record['reason']} {split}/{kept.name}"
        if position is not None:
            reason += f", position {position}"
        if record["similarity"] is not None:
            reason += f" (similarity {record['similarity']:.2f})"
        return reason

    def _read(self, file: DroppedFile | None) -> Iterator[pa.RecordBatch]:
        return read_dropped(self.revision.path(file), file.path) if file else iter(())

    def _read_sources(self, split: str, generation: int) -> tuple[SourceRecord, ...]:
        return self.revision.sources(self.generation(split, generation))

    def _damaged(self, what: str) -> Error:
        return Error(
            f"The dropped rows of {self.revision.name} name {what}, which its manifest lacks. "
            f"{Manifest.REMEDY}"
        )


def _merged(
    first: Iterator[pa.RecordBatch], second: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Merge two streams of records that are each in order."""
    held = pa.RecordBatch.from_pylist([], SCHEMA)
    for batch in first:
        last = _origins(batch)[-1]
        while len(held) or (held := next(second, held)).num_rows:
            if (end := _origins(held)[-1]) >= last:
                break
            cut = _origins(batch).searchsorted(end, "right")
            yield _in_order(batch[:cut], held)
            batch, held = batch[cut:], held[:0]
        cut = _origins(held).searchsorted(last)
        yield _in_order(batch, held[:cut])
        held = held[cut:]
    yield from filter(len, [held])
    yield from second


def _origins(records: pa.RecordBatch) -> np.ndarray:
    sources, positions = (records[n].to_numpy().astype(np.uint64) for n in ("source", "position"))
    return sources << np.uint64(POSITION_BITS) | positions


def _in_order(*batches: pa.RecordBatch) -> pa.RecordBatch:
    records = pa.concat_batches(batches)
    return records.take(_origins(records).argsort(kind="stable"))
