"""The balance of each label column's classes."""

from collections.abc import Iterator, Mapping, Sequence

from shardmill.base.text import percent, visible
from shardmill.report.charts import Chart, bar_chart, rank_chart
from shardmill.report.section import Section, Subject

_MAX_CLASSES = 200
_MAX_NAMED_BARS = 24
_MAX_LABEL_COLUMNS = 8


def describe_classes(subject: Subject) -> Iterator[Section]:
    """Show the class balance of each of the first label columns."""
    figures = subject.figures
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
