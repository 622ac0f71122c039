"""A few rows of each class."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.text import visible
from shardmill.base.wording import counted
from shardmill.compute.class_names import names_array
from shardmill.report.commands import rows_command, sql_name, sql_value
from shardmill.report.section import Examples, Section, Subject
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.shown_rows import Sample, StoredRow, preview_rows, shown_columns

_MAX_LABEL_COLUMNS = 3
_MAX_CLASSES = 100
_ROWS_PER_CLASS = 3
_MAX_READS = 16
_BYTES_PER_READ = 2_000_000


def show_class_rows(subject: Subject) -> Iterator[Section]:
    """Show rows of the first split, for each of the first label columns."""
    if not subject.samples:
        return
    columns = subject.revision.manifest.columns
    labels = [name for name, column in columns.items() if column.type == "label"]
    split = next(iter(subject.figures.splits))
    for number, column in enumerate(labels[:_MAX_LABEL_COLUMNS], start=1):
        if examples := list(_examples(subject, split, column)):
            note = f"From {split}, the commonest class first."
            classes = len(subject.revision.manifest.classes[column])
            if classes > len(examples):
                note += f" Shown: {len(examples)} of {classes:,} classes."
            title = f"Rows of each class: {visible(column, 60)}"
            yield Section(f"class-rows-{number}", title, note, examples=examples)


def _examples(subject: Subject, split: str, column: str) -> Iterator[Examples]:
    revision, counts = subject.revision, subject.figures.splits[split].class_counts[column]
    most = min(subject.samples, _ROWS_PER_CLASS)
    ranked = sorted(subject.figures.ranked_classes(column, _MAX_CLASSES), key=lambda n: -counts[n])
    wanted = {number: min(counts[number], most) for number in ranked if counts[number]}
    reader = revision.split(split)
    found = _find_rows(reader, column, wanted)
    sample = preview_rows(reader, (row for rows in found.values() for row in rows))
    previews = iter(sample.rows)
    names = names_array(revision.manifest.classes[column])
    is_list = revision.manifest.columns[column].multiple
    form = "list_contains({}, {})" if is_list else "{} = {}"
    for number, rows in found.items():
        name = names[number].as_py()
        condition = form.format(sql_name(column), sql_value(name))
        yield Examples(
            Sample(sample.header, list(islice(previews, len(rows)))),
            rows_command("All of them", revision, split, "--where", condition),
            title=f"{visible(name)} ({counted(counts[number], 'row')})",
            note="" if rows else "None is among the rows that the report read.",
        )


def _find_rows(
    reader: SplitReader, column: str, wanted: dict[int, int]
) -> dict[int, list[StoredRow]]:
    """Look for the `wanted` number of rows of each class, in a bounded number of reads.

    Generations take turns, so that a rare class in one does not hide a new class in another.
    """
    found: dict[int, list[StoredRow]] = {number: [] for number in wanted}
    unseen = [dict(enumerate(g.class_counts.get(column, ()))) for g in reader.generations]
    turns = deque((g, _stretches(reader, g, column)) for g in range(len(unseen)))
    reads = 0
    while turns and reads < _MAX_READS:
        g, stretches = turns.popleft()
        sought = [n for n in wanted if len(found[n]) < wanted[n] and unseen[g].get(n)]
        if not sought or (stretch := next(stretches, None)) is None:
            continue
        start, rows = stretch
        numbers, places = _labels(rows[column])
        for number in sought:
            own = np.unique(places[numbers == number]).tolist()
            unseen[g][number] -= len(own)
            for place in own[: wanted[number] - len(found[number])]:
                found[number].append(StoredRow(g, start + place, rows.take([place])))
        turns.append((g, stretches))
        reads += 1
    return found


def _stretches(reader: SplitReader, g: int, column: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Read a generation some blocks at a time, each time with the position of their first row."""
    sizes, start = reader.blocks(g)["decoded_size"], 0
    reads = (sizes.cumsum() - sizes) // _BYTES_PER_READ
    names = list(dict.fromkeys([*shown_columns(reader), column]))
    for read in np.unique(reads):
        rows = pa.concat_batches(reader.read_blocks(g, np.flatnonzero(reads == read), names))
        yield start, rows
        start += len(rows)


def _labels(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """List each label's class number, and the place of its row."""
    if pa.types.is_list(values.type):
        return values.flatten().to_numpy(), pc.list_parent_indices(values).to_numpy()
    return values.fill_null(-1).to_numpy(), np.arange(len(values))
