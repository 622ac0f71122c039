"""The prepared rows of a job's sources, of which small ones are converted many at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from shardmill.columns.findings import naming_split
from shardmill.columns.prepare import Prepared
from shardmill.columns.source_notes import SourceNotes
from shardmill.formats.dropped_rows import Drop
from shardmill.formats.manifest import POSITION_BITS
from shardmill.readers.bookmark import Bookmark
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.joining import Joined, Joiner
from shardmill.rows.pipeline import Read
from shardmill.rows.pipeline_run import PipelineRun

_SMALL_BYTES = 1_000_000


class JobSource(NamedTuple):
    """A source, with its files' digests and their size."""

    name: str
    digests: Mapping[str, str]
    read: Read
    size: int


class SourceRows(NamedTuple):
    """Prepared rows, with their positions before any row steps.

    They are of the job's source with this number. The high bits of a position count on from there.
    """

    source: int
    prepared: Prepared
    source_positions: np.ndarray | None = None


def rows_of_sources(
    run: PipelineRun,
    sources: Sequence[JobSource],
    drop_for: Callable[[int], Drop],
    part: tuple[Bookmark, SourceNotes] | None = None,
) -> Iterator[SourceRows]:
    """Yields the rows of each source in turn. `part` is as for `PipelineRun.rows`.

    `drop_for` gives what records the dropped rows of the source with a number.
    """
    if part or run.has_steps:  # a step's batches and cache go by the source
        for number, source in enumerate(sources):
            for rows in run.rows(source.name, source.digests, source.read, part, drop_for(number)):
                yield SourceRows(number, *rows)
        return
    joiner = Joiner(run.recipes, run.chunk_bytes)
    for number, source in enumerate(sources):
        items = iter(source.read(run.declared, run.chunk_bytes))
        with naming_split(run.split):
            head = list(islice(items, 2)) if source.size < _SMALL_BYTES else []
        if len(head) == 1 and joiner.hold(head[0]):
            continue
        yield from _joined_rows(run, joiner.release(), sources, number, drop_for)
        is_one_item = len(head) == 1
        joiner.propose(head[0] if is_one_item else None)
        own = head if is_one_item else joiner.members(chain(head, items))
        for prepared in _prepared(run, source, own, drop_for(number)):
            joiner.confirm()
            yield SourceRows(number, prepared)
        if not is_one_item:
            joiner.propose(None)  # a member does not show all that a whole source does
    yield from _joined_rows(run, joiner.release(), sources, len(sources), drop_for)


def _prepared(
    run: PipelineRun, source: JobSource, items: Iterable[Chunk | BadRecord], drop: Drop
) -> Iterator[Prepared]:
    rows = run.rows(source.name, source.digests, lambda *_: items, drop=drop)
    return (prepared for prepared, _ in rows)


def _joined_rows(
    run: PipelineRun,
    joined: Joined | None,
    sources: Sequence[JobSource],
    stop: int,
    drop_for: Callable[[int], Drop],
) -> Iterator[SourceRows]:
    """Prepare as one the sources before `stop`, and leave the findings as if each went alone."""
    if joined is None:
        return
    first, findings = stop - len(joined), run.findings
    bad_before, kept = len(findings.bad), np.zeros(len(joined), np.int64)

    def drop(step: str, rows: Sequence[int] | np.ndarray, reasons: Sequence[str]) -> None:
        parts, positions = joined.locate(np.asarray(rows))
        drop_for(first)(step, parts << POSITION_BITS | positions, reasons)

    for prepared in _prepared(run, sources[first], [joined.chunk], drop):
        parts, positions = joined.locate(prepared.positions)
        kept += np.bincount(parts[prepared.starts_record], minlength=len(joined))
        yield SourceRows(first, replace(prepared, positions=parts << POSITION_BITS | positions))
    findings.source_rows[-1:] = kept.tolist()
    bad = findings.bad[bad_before:]
    findings.bad[bad_before:] = sorted(bad, key=lambda record: joined.part_at[record.place])
