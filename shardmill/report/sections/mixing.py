"""How well each split's stored rows are mixed."""

from collections.abc import Iterator

from shardmill.base.text import visible
from shardmill.report.charts import mixing_chart
from shardmill.report.section import Section, Subject


def describe_mixing(subject: Subject) -> Iterator[Section]:
    """Show how well each split's stored rows are mixed."""
    figures = subject.figures
    rows, charts = [], []
    for position, (name, split) in enumerate(figures.splits.items()):
        for mixing in split.mixing:
            by = "place in the input" if mixing.column is None else visible(mixing.column, 40)
            sampled = sum(sum(stretch.counts) for stretch in mixing.stretches)
            rows.append([name, by, f"{sampled:,}", f"{mixing.score:.2f}"])
            if position == 0:
                charts.append(mixing_chart(f"{name}: stored rows by {by}", mixing))
    if not rows:
        return
    note = (
        f"The lowest score is {min(row[-1] for row in rows)}. A uniform shuffle "
        "scores 1 and draws level bands within each generation; sorted rows score near 0."
    )
    header = ["Split", "Mixed by", "Rows sampled", "Score"]
    yield Section("mixing", "Mixing", note, header, rows, 2, charts)
