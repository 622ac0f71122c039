"""Passing one source's chunks through the row steps, and remembering where each row came from."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.remarks import count, note_part
from shardmill.formats.dropped_rows import QUARANTINE, Drop, off_record
from shardmill.formats.manifest import ORIGIN
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.batching import in_whole_batches
from shardmill.rows.step import RowStep, StepInput, StepOutput, Submit
from shardmill.rows.tally import DroppedFromChunk, StepTally

# A bad record keeps its place among the rows, since it takes up a position in the shuffle.
_Item = StepInput | BadRecord


@dataclass(frozen=True)
class StepAtWork:
    """A step on one source. `submit` is the step's own, or that of its cache."""

    step: RowStep
    submit: Submit
    tally: StepTally
    drop: Drop = off_record


class SteppedSource:
    """The chunks and bad records of a source after the row steps, to be iterated once."""

    def __init__(
        self, steps: Sequence[StepAtWork], source: str, read: Iterable[Chunk | BadRecord]
    ) -> None:
        self._items = _numbered(source, read)
        for work in steps:
            note_part(work.step.key)
            work.step.begin_source()
            if work.step.batch_rows:
                self._items = in_whole_batches(self._items, work.step.batch_rows)
            self._items = _through(work, self._items)
        self._start, self._positions = 0, np.empty(0, int)

    def __iter__(self) -> Iterator[Chunk | BadRecord]:
        for item in self._items:
            if isinstance(item, BadRecord):
                yield item
                self._start += 1
            else:
                self._positions = item.positions
                yield Chunk(item.rows, item.place, records=item.positions)
                self._start += len(item.positions)

    def source_positions(self, positions: np.ndarray) -> np.ndarray:
        """Where rows of the latest chunk lay in the source, given where they lie in this."""
        return self._positions[positions - self._start]


def _numbered(source: str, read: Iterable[Chunk | BadRecord]) -> Iterator[_Item]:
    """The reader's chunks, with their rows' positions. A shard's own origins are left out."""
    position = 0
    for item in read:
        if isinstance(item, BadRecord):
            yield item
            position += 1
            continue
        names = item.rows.schema.names
        rows = item.rows.select([n for n, name in enumerate(names) if name != ORIGIN])
        if all(rows.shape):
            yield StepInput(rows, source, np.arange(len(rows)) + position, item.place)
        position += len(item.rows)


def _through(work: StepAtWork, items: Iterable[_Item]) -> Iterator[_Item]:
    """What a step makes of the items, in their order, though it may work on several at once."""
    waiting: deque[Iterable[_Item]] = deque()
    for item in items:
        if isinstance(item, BadRecord):
            waiting.append([item])
        else:
            waiting.append(_outcome(work, item, work.submit(item)))
        if len(waiting) > work.step.lookahead:
            yield from waiting.popleft()
    while waiting:
        yield from waiting.popleft()


def _outcome(work: StepAtWork, chunk: StepInput, wait: Callable[[], StepOutput]) -> Iterator[_Item]:
    """Wait for a chunk's output, count it, and give its bad records and then its rows."""
    step, started = work.step, time.perf_counter()
    output = wait()
    if flaw := _flaw(output, len(chunk.rows)):
        raise Error(f"{chunk.source}: the step {step.name} gave {flaw}. Correct its `apply`.")
    work.tally.note(chunk, output, time.perf_counter() - started)
    for row, why in output.bad.items():
        reason = why if isinstance(why, str) else why()
        work.drop(QUARANTINE, [chunk.positions[row]], [reason])
        yield BadRecord(chunk.place(row), reason)
    dropped = DroppedFromChunk.of(chunk, output)
    work.tally.note_dropped(dropped)
    work.drop(work.tally.name, dropped.positions, dropped.reasons)
    count(f"rows left out by {step.name}", len(dropped.positions))
    kept = len(chunk.rows) - len(output.bad) - len(dropped.positions)
    count(f"rows added by {step.name}", len(output.parents) - kept)
    for what, number in output.counts.items():
        count(f"{what} in {step.name}", number)
    if len(output.parents):
        yield chunk.with_rows(output.rows, np.asarray(output.parents))


def _flaw(output: StepOutput, input_rows: int) -> str | None:
    """Say what is wrong with a step's output, by which rows would be lost or miscounted."""
    if not isinstance(output, StepOutput):
        return f"a {type(output).__name__}, and not a StepOutput"
    if not isinstance(output.rows, pa.RecordBatch):
        return f"its rows as a {type(output.rows).__name__}, and not as a RecordBatch"
    parents, bad = np.asarray(output.parents), np.asarray(list(output.bad))
    for name, numbers in (("parents", parents), ("bad rows", bad)):
        if not _are_row_numbers(numbers, input_rows):
            return f"{name} that are not row numbers in its chunk, from 0 to {input_rows - 1}"
    if len(parents) != len(output.rows):
        return f"{len(output.rows):,} rows and {len(parents):,} parents, but each row has one"
    if len(parents) and not output.rows.num_columns:
        return "rows without a column"
    if len(bad) and np.isin(bad, parents).any():
        return "a row both as bad and as a parent"
    return None


def _are_row_numbers(numbers: np.ndarray, rows: int) -> bool:
    if numbers.ndim != 1:
        return False
    if not len(numbers):
        return True
    return numbers.dtype.kind in "iu" and numbers.min() >= 0 and numbers.max() < rows
