"""Outcomes as Markdown."""

from collections.abc import Iterable

from benchmarks.harness import Outcomes

TIMES = {"seconds": "Seconds", "cpu": "CPU seconds"}
RATES = {"rows_s": "Rows/s", "rows_s_cpu": "Rows a CPU-second"}


def number(value: float) -> str:
    for factor, suffix in ((1e6, "M"), (1e4, "k")):
        if value >= factor:
            return number(value / (1e6 if suffix == "M" else 1e3)) + suffix
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def median(outcomes: Outcomes, name: str, figure: str) -> float | None:
    return outcomes[name].median(figure) if name in outcomes else None


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def figures(outcomes: Outcomes, columns: dict[str, str], relative: str | None = None) -> str:
    """A row a contender. The figure named by `relative` is also given as a multiple of ours."""
    head = ["Contender", *columns.values()]
    if relative:
        head.append(f"{columns[relative]}, × shardmill's")
    rows = []
    for name, outcome in outcomes.items():
        if outcome.problem:
            continue
        cells = [_cell(outcome.median(figure)) for figure in columns]
        if relative:
            ours = median(outcomes, "shardmill", relative)
            cells.append(_cell(ratio(outcome.median(relative), ours)))
        rows.append([name, *cells])
    return markdown(head, rows) + _problems(outcomes)


def steps(outcomes: Outcomes, title: str, columns: dict[str, str]) -> str:
    """A row a step, for contenders that ran once and gave the figures of each step by its name."""
    rows = []
    for name, outcome in outcomes.items():
        if outcome.problem:
            continue
        for step, found in outcome.runs[0].items():
            label = step if len(outcomes) == 1 else f"{step}, {name}"
            rows.append([label, *(_cell(found.get(figure)) for figure in columns)])
    return markdown([title, *columns.values()], rows) + _problems(outcomes)


def _cell(value: float | None) -> str:
    return "" if value is None else number(value)


def _problems(outcomes: Outcomes) -> str:
    failed = {name: outcome.problem for name, outcome in outcomes.items() if outcome.problem}
    return "".join(f"\n\nNo figures for {name}: {problem}." for name, problem in failed.items())


def markdown(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
