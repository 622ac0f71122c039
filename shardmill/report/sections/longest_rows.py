"""The longest rows, which the index finds without a look at any other."""

import heapq
from collections.abc import Iterator

import numpy as np

from shardmill.formats.index_files import measured_columns, measures_sequences
from shardmill.report.commands import Command, rows_command, sql_name
from shardmill.report.listing.listing import unused_name
from shardmill.report.listing.stored import ROW_ID
from shardmill.report.section import Examples, Section, Subject
from shardmill.report.sections.lengths import spelt_length
from shardmill.revisions.chosen_rows import read_rows
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.shown_rows import StoredRow, first_row_ids, preview_rows, shown_columns
from shardmill.revisions.split_index import Lengths, generation_buckets

_SHOWN = 5
_LISTED = 20
_MAX_SEARCHED_ROWS = 100_000_000
_ROWS_AT_ONCE = 1_000_000


def show_longest_rows(subject: Subject) -> Iterator[Section]:
    """Show the longest rows of the first split that has lengths."""
    measured = {name: s.lengths for name, s in subject.figures.splits.items() if s.lengths}
    if not (subject.samples and measured):
        return
    split, lengths = next(iter(measured.items()))
    reader = subject.revision.split(split)
    generations = _generations_of_the_longest(reader)
    note = f"In {split} the longest row has {spelt_length(lengths.longest, reader.manifest)}."
    longest, commands = [], []
    if sum(reader.generations[g].rows for g in generations) > _MAX_SEARCHED_ROWS:
        note += " There are too many rows for the report to look for it."
    else:
        longest = _find_longest(reader, generations)
        commands += _command_by_ids(subject, reader, longest)
    commands += _command_by_length(subject, split, lengths.percentiles[99])
    rows = (_read_row(reader, *row) for row in longest[: min(subject.samples, _SHOWN)])
    examples = Examples(preview_rows(reader, rows), commands)
    yield Section("longest", "Longest rows", note, examples=[examples])


def _generations_of_the_longest(reader: SplitReader) -> list[int]:
    """Tell from their histograms which generations hold the longest rows."""
    candidates = []
    for g, generation in enumerate(reader.generations):
        if generation.rows:
            buckets = generation_buckets(reader, g)
            counts = buckets.counts[-_LISTED:].clip(max=_LISTED)
            candidates += [(-n, g) for n in buckets.lengths[-_LISTED:].repeat(counts).tolist()]
    return sorted({g for _, g in heapq.nsmallest(_LISTED, candidates)})


def _find_longest(reader: SplitReader, generations: list[int]) -> list[tuple[int, int]]:
    """List the generation and the position of the longest rows, the very longest first."""
    candidates = []
    for g in generations:
        columns = [Lengths(reader, g, name) for name in measured_columns(reader.manifest)]
        rows = reader.generations[g].rows
        for start in range(0, rows, _ROWS_AT_ONCE):
            positions = np.arange(start, min(start + _ROWS_AT_ONCE, rows))
            lengths = np.max([column[positions] for column in columns], axis=0)
            for place in np.argsort(lengths, kind="stable")[-_LISTED:].tolist():
                candidates.append((-int(lengths[place]), g, start + place))
    return [(g, position) for _, g, position in heapq.nsmallest(_LISTED, candidates)]


def _read_row(reader: SplitReader, g: int, position: int) -> StoredRow:
    [[values]] = read_rows(reader, g, np.array([position]), shown_columns(reader))
    return StoredRow(g, position, values)


def _command_by_ids(
    subject: Subject, reader: SplitReader, rows: list[tuple[int, int]]
) -> list[Command]:
    """Name the rows by their ids, since a condition on their tokens would leave text undecoded."""
    firsts = first_row_ids(reader)
    ids = ", ".join(str(firsts[g] + position) for g, position in rows)
    condition = f"{unused_name(ROW_ID, reader.manifest.columns)} IN ({ids})"
    caption = f"The {len(rows)} longest"
    return rows_command(caption, subject.revision, reader.split, "--where", condition)


def _command_by_length(subject: Subject, split: str, least: int) -> list[Command]:
    manifest = subject.revision.manifest
    names = measured_columns(manifest)
    if measures_sequences(manifest):
        condition = " OR ".join(f"len({sql_name(name)}) >= {least}" for name in names)
        options = ["--tokens", "--where", condition]
    elif manifest.columns[names[0]].type == "number":
        options = ["--where", f"{sql_name(names[0])} >= {least}"]
    else:  # a condition cannot measure a recording
        return []
    caption = f"All of at least {spelt_length(least, manifest)}"
    return rows_command(caption, subject.revision, split, *options)
