"""The figures as files for `dvc metrics` and `dvc plots`."""

import json
from typing import Any

from shardmill.base.disk import replacing, write_bytes
from shardmill.base.text import visible
from shardmill.project import METRICS, PLOTS_FOLDER, Project
from shardmill.report.figures import Figures, SplitFigures, compute_figures
from shardmill.revisions.resolve import open_workspace

_MAX_CLASSES = 100

# For the `plots` key of dvc.yaml.
PLOTS: list[dict[str, dict[str, str]]] = [
    {f"{PLOTS_FOLDER}/{name}.json": {"template": template, "x": x, "y": y, "title": title}}
    for name, template, x, y, title in [
        ("lengths", "simple", "length", "rows", "Lengths"),
        ("padding", "bar_horizontal", "padding", "strategy", "Padding by strategy"),
        ("classes", "bar_horizontal_sorted", "rows", "class", "Class balance"),
        ("mixing", "simple", "row", "input_place", "Mixing: flat at 0.5 when well mixed"),
    ]
]


def write_metrics(project: Project) -> None:
    """Describe the build in the workspace. The bytes depend on its manifest alone."""
    figures = compute_figures(open_workspace(project))
    with replacing(project / PLOTS_FOLDER) as folder:
        folder.mkdir()
        for name, points in _plots(figures).items():
            lines = ",\n".join(map(json.dumps, points))
            (folder / f"{name}.json").write_bytes(f"[\n{lines}\n]\n".encode())
    write_bytes(project / METRICS, (json.dumps(metrics_of(figures), indent=1) + "\n").encode())


def metrics_of(figures: Figures) -> dict[str, Any]:
    return {name: _metrics(split) for name, split in figures.splits.items()}


def _metrics(split: SplitFigures) -> dict[str, Any]:
    metrics: dict[str, Any] = {
        "rows": split.rows,
        "bytes": split.bytes,
        "shards": split.shards,
        "quarantined": split.quarantined,
        "duplicates": split.duplicates,
    }
    if split.mixing:
        metrics["mixing"] = min(mixing.score for mixing in split.mixing)
    if lengths := split.lengths:
        percentiles = {f"p{p}": length for p, length in lengths.percentiles.items()}
        metrics["tokens"] = lengths.tokens
        metrics["length"] = {**percentiles, "max": lengths.longest}
        metrics["padding"] = lengths.padding
    return metrics


def _plots(figures: Figures) -> dict[str, list[dict[str, Any]]]:
    """List the points of each plot.

    They are of the first split only, since DVC keeps a plot's colours for comparing revisions.
    """
    plots: dict[str, list[dict[str, Any]]] = {"lengths": [], "padding": [], "classes": []}
    split = next(iter(figures.splits.values()))
    if lengths := split.lengths:
        bins = enumerate(lengths.bins)
        plots["lengths"] = [{"length": i * lengths.bin_width, "rows": rows} for i, rows in bins]
        plots["padding"] = [{"strategy": k, "padding": v} for k, v in lengths.padding.items()]
    for column, counts in list(split.class_counts.items())[:1]:
        classes = figures.manifest.classes[column]
        plots["classes"] = [
            {"class": _inert(classes[number]), "rows": counts[number]}
            for number in figures.ranked_classes(column, _MAX_CLASSES)
        ]
    plots["mixing"] = [
        {"row": stretch.start, "input_place": _mean_place(stretch.counts)}
        for mixing in split.mixing[:1]
        for stretch in mixing.stretches
    ]
    return plots


def _mean_place(counts: tuple[int, ...]) -> float:
    total = sum((group + 0.5) * count for group, count in enumerate(counts))
    return round(total / len(counts) / sum(counts), 3)


def _inert(name: object) -> str:
    # `dvc plots show` pastes values into a <script> element unescaped.
    return visible(name, 80).replace("<", "‹").replace(">", "›")
