"""The figures in words, tables and charts, as both the page and the artifacts show them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardmill.base.sizes import format_size
from shardmill.base.text import percent, visible
from shardmill.base.wording import counted
from shardmill.formats.index_files import measured_columns
from shardmill.formats.manifest import Manifest
from shardmill.formats.quoted_records import without_cells
from shardmill.report.charts import Chart, bar_chart, length_chart, mixing_chart, rank_chart
from shardmill.report.comparison import diff
from shardmill.report.figures import Figures
from shardmill.report.length_figures import BATCH_ROWS, BATCH_TOKENS, PERCENTILES
from shardmill.revisions.holdouts import edits_under_holdout
from shardmill.revisions.revision import Revision

_MAX_CLASSES = 200
_MAX_NAMED_BARS = 24
_MAX_COLUMNS = 200
_MAX_LABEL_COLUMNS = 8
_MAX_CHANGES = 200
_STRATEGIES = {
    "longest": "Every row padded to the longest",
    "random": f"Random batches of {BATCH_ROWS}",
    "buckets": "Rows padded to their bucket edge",
    "sorted": f"Sorted, {BATCH_TOKENS:,} tokens a batch",
    "packed": "Packed to the longest row",
}


@dataclass(frozen=True)
class Section:
    """One section of the report.

    `note` gives the gist in a line. Columns from `numbers_from` are numbers.
    """

    key: str
    title: str
    note: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    numbers_from: int = 1
    charts: Sequence[Chart] = ()
    lines: Sequence[str] = ()


def describe_warnings(previous: Revision | None, revision: Revision) -> list[Section]:
    """List what the build found to look wrong, if anything."""
    edits = edits_under_holdout(previous, revision) if previous else []
    stored = map(without_cells, revision.manifest.warnings)
    found = [visible(message, 600) for message in (*stored, *edits)]
    note = f"The build found {counted(len(found), 'thing')}"
    rows = [[message] for message in found]
    section = Section("warnings", "Warnings", f"{note} to check.", ["Warning"], rows)
    return [section] if found else []


def describe_changes(previous: Revision | None, revision: Revision) -> Section:
    """Describe what changed since the previous revision."""
    if previous is None:
        return Section("changes", "What changed", "There is no earlier revision to compare with.")
    lines = [visible(line, 400) for line in diff(previous, revision).describe().split("\n")]
    if len(lines) > _MAX_CHANGES:
        lines[_MAX_CHANGES:] = [f"… and {len(lines) - _MAX_CHANGES:,} more lines"]
    before, after = (sum(s.rows for s in r.manifest.splits.values()) for r in (previous, revision))
    note = f"{after:,} rows ({after - before:+,})."
    return Section("changes", f"What changed since {previous.name}", note, lines=lines)


def describe_figures(figures: Figures) -> list[Section]:
    makers = (_splits, _columns, _quarantine, _classes, _mixing, _lengths, _padding)
    sections = [section for make in makers for section in make(figures) if section.rows]
    return [*sections, *_undeclared(figures.manifest)]


def _undeclared(manifest: Manifest) -> Iterator[Section]:
    """Say which sections are absent for want of a declared column."""
    reasons = []
    if not manifest.classes:
        reasons.append("Class balance needs a column declared as {type: label}.")
    if not measured_columns(manifest):
        reasons.append("Lengths and padding need a sequence, such as text with a tokenizer.")
    if reasons:
        note = f"{' '.join(reasons)} Declare columns under columns in params.yaml."
        yield Section("not-shown", "Not shown", note)


def _splits(figures: Figures) -> Iterator[Section]:
    """Tabulate each split's size, its overlap with the others, and what the build counted."""
    header = ["Split", "Rows", "Size", "Shards", "Generations", "Quarantined", "Duplicates"]
    rows = [
        [name, f"{s.rows:,}", format_size(s.bytes)]
        + [f"{count:,}" for count in (s.shards, s.generations, s.quarantined, s.duplicates)]
        for name, s in figures.splits.items()
    ]
    note = "; ".join(f"{name}: {count} rows in {size}" for name, count, size, *_ in rows) + "."
    yield Section("splits", "Splits", note, header, rows)
    rows = [
        [name, other, f"{count:,}"]
        for name, others in figures.manifest.overlap.items()
        for other, count in others.items()
        if count
    ]
    note = "Rows that two splits share make an evaluation look better than it is."
    yield Section("overlap", "Overlap", note, ["Split", "Also in", "Rows"], rows, 2)
    rows = [
        [name, visible(what), f"{count:,}"]
        for name, split in figures.manifest.splits.items()
        for what, count in sum((Counter(g.counts) for g in split.generations), Counter()).items()
    ]
    note = "What the build counted as it read the sources."
    yield Section("counts", "Counts", note, ["Split", "What", "Number"], rows, 2)


def _columns(figures: Figures) -> Iterator[Section]:
    """Tabulate each column's type, and what cutting it lost."""
    rows, columns = [], figures.manifest.columns
    for name, column in list(columns.items())[:_MAX_COLUMNS]:
        details = []
        if name in figures.manifest.classes:
            details.append(f"{len(figures.manifest.classes[name]):,} classes")
        if column.tokenizer:
            details.append("byte tokens" if column.tokenizer == "bytes" else "tokenized")
        if column.max_length is not None:
            details.append(f"at most {column.max_length:,} long")
        details += [
            f"{split}: {s.cut_rows[name]:,} rows cut, losing {s.cut_tokens.get(name, 0):,} tokens"
            for split, s in figures.splits.items()
            if name in s.cut_rows
        ]
        rows.append([visible(name), visible(column.describe()), "; ".join(details)])
    note = f"The first {len(rows)} of {len(columns):,}." if len(rows) < len(columns) else ""
    yield Section("columns", "Columns", note, ["Column", "Type", "Details"], rows, 3)


def _quarantine(figures: Figures) -> Iterator[Section]:
    """Tabulate the first bad records of each split."""
    rows = [
        [name, visible(place), visible(reason, 300)]
        for name, split in figures.splits.items()
        for place, reason in split.quarantine
    ]
    total = sum(split.quarantined for split in figures.splits.values())
    note = f"Bad records left out: {total:,}."
    if total > len(rows):
        note += " These are the first; quarantine.jsonl, beside the shards, lists all."
    yield Section("quarantine", "Quarantined rows", note, ["Split", "Place", "Reason"], rows, 3)


def _classes(figures: Figures) -> Iterator[Section]:
    """Show the class balance of each of the first label columns."""
    labels = [item for item in figures.manifest.classes.items() if item[1]][:_MAX_LABEL_COLUMNS]
    first = next(iter(figures.splits))
    for position, (column, classes) in enumerate(labels, start=1):
        counts = {name: split.class_counts[column] for name, split in figures.splits.items()}
        totals = {name: max(1, sum(values)) for name, values in counts.items()}
        ranked = figures.ranked_classes(column, _MAX_CLASSES)
        rows = [
            [visible(classes[i])]
            + [f"{c[i]:,} ({percent(c[i] / totals[name])})" for name, c in counts.items()]
            for i in ranked
        ]
        note = _class_note(counts, len(ranked))
        bars = [(str(classes[i]), counts[first][i]) for i in ranked]
        chart = _class_chart(f"{first}: rows by {visible(column, 40)}", bars)
        key = "classes" if position == 1 else f"classes-{position}"
        title = f"Class balance: {visible(column, 60)}"
        yield Section(key, title, note, ["Class", *(f"{n} rows" for n in counts)], rows, 1, [chart])


def _class_note(counts: Mapping[str, Sequence[int]], shown: int) -> str:
    """Sum up a column's balance, given each split's count of each class."""
    first, first_counts = next(iter(counts.items()))
    note = f"{len(first_counts):,} classes."
    if present := [count for count in first_counts if count]:
        ratio = max(present) / min(present)
        note += f" In {first} the commonest has {ratio:,.1f} times the rows of the rarest."
    for split, split_counts in counts.items():
        if 0 in split_counts:
            note += f" Missing from {split}: {split_counts.count(0):,}."
    if shown < len(first_counts):
        note += f" Shown: the {shown // 2} commonest and the {shown // 2} rarest."
    return note


def _class_chart(title: str, bars: list[tuple[str, int]]) -> Chart:
    """Draw the classes' counts, the largest first. They are named only if they are few."""
    bars = sorted(bars, key=lambda bar: -bar[1])
    if len(bars) > _MAX_NAMED_BARS:
        return rank_chart(title, bars)
    return bar_chart(title, [(name, count, f"{count:,}") for name, count in bars])


def _mixing(figures: Figures) -> Iterator[Section]:
    """Show how well each split's stored rows are mixed."""
    rows, charts = [], []
    for position, (name, split) in enumerate(figures.splits.items()):
        for mixing in split.mixing:
            by = "place in the input" if mixing.column is None else visible(mixing.column, 40)
            sampled = sum(sum(stretch.counts) for stretch in mixing.stretches)
            rows.append([name, by, f"{sampled:,}", f"{mixing.score:.2f}"])
            if position == 0:
                charts.append(mixing_chart(f"{name}: stored rows by {by}", mixing))
    note = (
        f"The lowest score is {min((row[-1] for row in rows), default='')}. A uniform shuffle "
        "scores 1 and draws level bands within each generation; sorted rows score near 0."
    )
    header = ["Split", "Mixed by", "Rows sampled", "Score"]
    yield Section("mixing", "Mixing", note, header, rows, 2, charts)


def _lengths(figures: Figures) -> Iterator[Section]:
    """Show how the rows' lengths are distributed in each split."""
    column = visible(" or ".join(measured_columns(figures.manifest)), 60)
    measured = {name: split.lengths for name, split in figures.splits.items() if split.lengths}
    if not measured:
        return
    name, first = next(iter(measured.items()))
    note = f"In {name} the median is {first.percentiles[50]:,} and the longest {first.longest:,}."
    rows = [
        [name, f"{s.tokens:,}", f"{s.mean:,.1f}"]
        + [f"{n:,}" for n in (s.shortest, *s.percentiles.values(), s.longest, len(s.edges))]
        for name, s in measured.items()
    ]
    header = ["Split", "Tokens", "Mean", "Min", *(f"p{p}" for p in PERCENTILES), "Max", "Buckets"]
    charts = [length_chart(f"{name}: rows by length", s) for name, s in measured.items()]
    lines = [f"{name} edges: {' '.join(map(str, s.edges))}" for name, s in measured.items()]
    yield Section("lengths", f"Lengths: {column}", note, header, rows, 1, charts, lines)


def _padding(figures: Figures) -> Iterator[Section]:
    """Show how much padding each way of batching would give."""
    measured = {name: s.lengths.padding for name, s in figures.splits.items() if s.lengths}
    if not measured:
        return
    rows = [
        [words, *(percent(padding[key]) for padding in measured.values())]
        for key, words in _STRATEGIES.items()
    ]
    name, padding = next(iter(measured.items()))
    bars = [(words, padding[key], percent(padding[key])) for key, words in _STRATEGIES.items()]
    chart = bar_chart(f"{name}: share of each batch that is padding", bars)
    note = (
        f"In {name}, random batches are {percent(padding['random'])} padding, and batches under "
        f"a token budget {percent(padding['sorted'])}."
    )
    header = ["Strategy", *(f"{split} padding" for split in measured)]
    yield Section("padding", "Padding", note, header, rows, 1, [chart])
