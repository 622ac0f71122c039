"""The rows' lengths, and the padding that they lead to."""

from collections.abc import Iterator

from shardmill.base.text import percent, visible
from shardmill.base.wording import counted, duration
from shardmill.formats.index_files import measured_columns, measured_rate, measures_sequences
from shardmill.formats.manifest import Manifest
from shardmill.kinds.preview import length_unit
from shardmill.report.charts import bar_chart, length_chart
from shardmill.report.length_figures import (
    BATCH_LONGEST_ROWS,
    BATCH_ROWS,
    BATCH_TOKENS,
    PERCENTILES,
)
from shardmill.report.section import Section, Subject

_STRATEGIES = {
    "longest": "Every row padded to the longest",
    "random": f"Random batches of {BATCH_ROWS}",
    "buckets": "Rows padded to their bucket edge",
    "sorted": f"Sorted, {BATCH_TOKENS:,} {{unit}}s a batch",
    "packed": "Packed to the longest row",
}


def describe_lengths(subject: Subject) -> Iterator[Section]:
    """Show how the rows' lengths are distributed in each split."""
    figures = subject.figures
    column = visible(" or ".join(measured_columns(figures.manifest)), 60)
    measured = {name: split.lengths for name, split in figures.splits.items() if split.lengths}
    if not measured:
        return
    name, first = next(iter(measured.items()))
    rate = measured_rate(figures.manifest)
    unit = "second" if rate else measured_unit(figures.manifest)
    median = spelt_length(first.percentiles[50], figures.manifest)
    longest = duration(first.longest / rate) if rate else f"{first.longest:,}"
    note = f"In {name} the median is {median} and the longest {longest}."
    if rate:
        note += f" Charts, edges and max_tokens count samples, of which a second has {rate:,}."

    def cell(length: float, form: str = ",") -> str:
        return f"{length / rate:,.2f}" if rate else format(length, form)

    rows = [
        [
            name,
            cell(s.tokens),
            cell(s.mean, ",.1f"),
            *map(cell, (s.shortest, *s.percentiles.values(), s.longest)),
            f"{len(s.edges):,}",
        ]
        for name, s in measured.items()
    ]
    percentiles = [f"p{p}" for p in PERCENTILES]
    header = ["Split", f"{unit.title()}s", "Mean", "Min", *percentiles, "Max", "Buckets"]
    charts = [length_chart(f"{name}: rows by length", s) for name, s in measured.items()]
    lines = [f"{name} edges: {' '.join(map(str, s.edges))}" for name, s in measured.items()]
    yield Section("lengths", f"Lengths: {column}", note, header, rows, 1, charts, lines)


def describe_padding(subject: Subject) -> Iterator[Section]:
    """Show how much padding each way of batching would give."""
    figures = subject.figures
    measured = {name: s.lengths.padding for name, s in figures.splits.items() if s.lengths}
    if not measured:
        return
    unit = measured_unit(figures.manifest)
    strategies = {key: words.format(unit=unit) for key, words in _STRATEGIES.items()}
    if not measures_sequences(figures.manifest):
        strategies["sorted"] = f"Sorted, with room for {BATCH_LONGEST_ROWS} of the longest rows"
        del strategies["packed"]
    rows = [
        [words, *(percent(padding[key]) for padding in measured.values())]
        for key, words in strategies.items()
    ]
    name, padding = next(iter(measured.items()))
    bars = [(words, padding[key], percent(padding[key])) for key, words in strategies.items()]
    chart = bar_chart(f"{name}: share of each batch that is padding", bars)
    note = (
        f"In {name}, random batches are {percent(padding['random'])} padding, and batches under "
        f"a {unit} budget {percent(padding['sorted'])}."
    )
    header = ["Strategy", *(f"{split} padding" for split in measured)]
    yield Section("padding", "Padding", note, header, rows, 1, [chart])


def spelt_length(length: int, manifest: Manifest) -> str:
    """Give a row's length with its unit, which for a recording is the second."""
    rate = measured_rate(manifest)
    return duration(length / rate) if rate else counted(length, measured_unit(manifest))


def measured_unit(manifest: Manifest) -> str:
    """Name what a row's length counts, such as a token or a frame."""
    units = {length_unit(manifest.columns[name]) for name in measured_columns(manifest)}
    return units.pop() if len(units) == 1 else "step"
