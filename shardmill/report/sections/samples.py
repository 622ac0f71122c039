"""A random sample of each split."""

from collections.abc import Iterator
from itertools import islice

from shardmill.report.commands import rows_command
from shardmill.report.section import Examples, Section, Subject
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.shown_rows import StoredRow, preview_rows, shown_columns, stored_blocks


def show_samples(subject: Subject) -> Iterator[Section]:
    for split, figures in subject.figures.splits.items():
        if subject.samples and figures.rows:
            reader = subject.revision.split(split)
            sample = preview_rows(reader, _first_rows(reader, subject.samples))
            examples = Examples(sample, rows_command("All rows", subject.revision, split))
            yield Section(f"sample-{split}", f"Sample of {split}", "", examples=[examples])


def _first_rows(reader: SplitReader, count: int) -> Iterator[StoredRow]:
    """Read the first rows of each generation, which the shuffle made a random choice."""
    names, first = shown_columns(reader), 0
    total = sum(generation.rows for generation in reader.generations)
    for g, generation in enumerate(reader.generations):
        # Rounding the running total shares out exactly `count` rows.
        share = count * (first + generation.rows) // total - count * first // total
        blocks = stored_blocks(reader, g, names)
        rows = (block.slice(i, 1) for block in blocks for i in range(len(block)))
        for position, values in enumerate(islice(rows, share)):
            yield StoredRow(g, position, values)
        first += generation.rows
