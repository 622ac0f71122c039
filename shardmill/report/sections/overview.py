"""The sections that the manifest gives: warnings, splits, columns and bad records."""

from collections import Counter
from collections.abc import Iterator

from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.base.wording import counted
from shardmill.formats.index_files import measured_columns
from shardmill.formats.quoted_records import without_cells
from shardmill.kinds.preview import length_unit
from shardmill.report.section import Section, Subject
from shardmill.revisions.holdouts import edits_under_holdout

_MAX_COLUMNS = 200


def describe_warnings(subject: Subject) -> Iterator[Section]:
    """List what the build found to look wrong, if anything."""
    previous, revision = subject.previous, subject.revision
    edits = edits_under_holdout(previous, revision) if previous else []
    stored = map(without_cells, revision.manifest.warnings)
    if rows := [[visible(message, 600)] for message in (*stored, *edits)]:
        note = f"The build found {counted(len(rows), 'thing')} to check."
        headlines = [counted(len(rows), "warning")]
        yield Section("warnings", "Warnings", note, ["Warning"], rows, headlines=headlines)


def describe_splits(subject: Subject) -> Iterator[Section]:
    """Tabulate each split's size, its overlap with the others, and what the build counted."""
    figures = subject.figures
    header = ["Split", "Rows", "Size", "Shards", "Generations", "Quarantined", "Duplicates"]
    rows = [
        [name, f"{s.rows:,}", format_size(s.bytes)]
        + [f"{count:,}" for count in (s.shards, s.generations, s.quarantined, s.duplicates)]
        for name, s in figures.splits.items()
    ]
    note = "; ".join(f"{name}: {count} rows in {size}" for name, count, size, *_ in rows) + "."
    headlines = [f"{name}: {counted(split.rows, 'row')}" for name, split in figures.splits.items()]
    yield Section("splits", "Splits", note, header, rows, headlines=headlines)
    rows = [
        [name, other, f"{count:,}"]
        for name, others in figures.manifest.overlap.items()
        for other, count in others.items()
        if count
    ]
    if rows:
        note = "Rows that two splits share make an evaluation look better than it is."
        yield Section("overlap", "Overlap", note, ["Split", "Also in", "Rows"], rows, 2)
    rows = [
        [name, visible(what), f"{count:,}"]
        for name, split in figures.manifest.splits.items()
        for what, count in sum((Counter(g.counts) for g in split.generations), Counter()).items()
    ]
    if rows:
        note = "What the build counted as it read the sources."
        yield Section("counts", "Counts", note, ["Split", "What", "Number"], rows, 2)


def describe_columns(subject: Subject) -> Iterator[Section]:
    """Tabulate each column's type, and what cutting it lost."""
    figures = subject.figures
    rows, columns = [], figures.manifest.columns
    for name, column in list(columns.items())[:_MAX_COLUMNS]:
        details = []
        if name in figures.manifest.classes:
            details.append(f"{len(figures.manifest.classes[name]):,} classes")
        if column.tokenizer:
            details.append("byte tokens" if column.tokenizer == "bytes" else "tokenized")
        if column.sample_rate:
            details.append(f"measured at {column.sample_rate:,} samples a second")
        if column.max_length is not None:
            details.append(f"at most {column.max_length:,} long")
        details += [
            f"{split}: {counted(s.cut_rows[name], 'row')} cut, "
            f"losing {counted(s.cut_tokens.get(name, 0), length_unit(column))}"
            for split, s in figures.splits.items()
            if name in s.cut_rows
        ]
        rows.append([visible(name), visible(column.describe()), "; ".join(details)])
    note = f"The first {len(rows)} of {len(columns):,}." if len(rows) < len(columns) else ""
    yield Section("columns", "Columns", note, ["Column", "Type", "Details"], rows, 3)


def describe_quarantine(subject: Subject) -> Iterator[Section]:
    """Tabulate the first bad records of each split."""
    figures = subject.figures
    rows = [
        [name, visible(place), visible(reason, 300)]
        for name, split in figures.splits.items()
        for place, reason in split.quarantine
    ]
    if not rows:
        return
    total = sum(split.quarantined for split in figures.splits.values())
    note = f"Bad records left out: {total:,}."
    if total > len(rows):
        note += " These are the first; quarantine.jsonl, beside the shards, lists all."
    header, headlines = ["Split", "Place", "Reason"], [counted(total, "bad record")]
    yield Section("quarantine", "Quarantined rows", note, header, rows, 3, headlines=headlines)


def describe_undeclared(subject: Subject) -> Iterator[Section]:
    """Say which sections are absent for want of a declared column."""
    manifest, reasons = subject.revision.manifest, []
    if not manifest.classes:
        reasons.append("Class balance needs a column declared as {type: label}.")
    if not measured_columns(manifest):
        reasons.append("Lengths and padding need a sequence, such as text with a tokenizer.")
    if reasons:
        note = f"{' '.join(reasons)} Declare columns under columns in params.yaml."
        yield Section("not-shown", "Not shown", note)
