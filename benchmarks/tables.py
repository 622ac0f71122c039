"""Outcomes and targets as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from benchmarks.harness import Outcome, Outcomes


@dataclass(frozen=True)
class Target:
    measure: str
    value: float | None
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        if self.at_least is not None:
            goal = f"at least {self.at_least:g}{self.unit}"
            is_met = self.value is not None and self.value >= self.at_least
        else:
            goal = f"at most {self.at_most:g}{self.unit}"
            is_met = self.value is not None and self.value <= self.at_most
        if self.value is None:
            return [self.measure, goal, "not measured", ""]
        return [self.measure, goal, number(self.value) + self.unit, "met" if is_met else "MISSED"]


def number(value: float) -> str:
    for factor, suffix in ((1e6, "M"), (1e4, "k")):
        if value >= factor:
            return number(value / (1e6 if suffix == "M" else 1e3)) + suffix
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def median(outcomes: Outcomes, name: str, figure: str) -> float | None:
    return outcomes[name].median(figure) if name in outcomes else None


def pick(choose: Callable, outcomes: Outcomes, names: Sequence[str], figure: str) -> float | None:
    """`min` or `max` of several contenders' medians; None unless all of them have one."""
    values = [median(outcomes, name, figure) for name in names]
    return None if None in values else choose(values)


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def figures(outcomes: Outcomes, columns: dict[str, str], relative: str | None = None) -> str:
    """A row a contender. The figure named by `relative` is also given as a multiple of ours."""
    head = ["Contender", *columns.values(), *(["× shardmill's"] if relative else []), "Runs"]
    rows, problems = [], []
    for name, outcome in outcomes.items():
        if outcome.problem:
            problems.append(f"- No figures for {name}: {outcome.problem}")
            continue
        cells = [_spread(outcome, figure) for figure in columns]
        if relative:
            times = ratio(outcome.median(relative), median(outcomes, "shardmill", relative))
            cells.append("" if times is None else number(times))
        rows.append([name, *cells, str(len(outcome.runs))])
    return "\n\n".join(filter(None, [markdown(head, rows), "\n".join(problems)]))


def targets(*listed: Target) -> str:
    return markdown(["Measure", "Target", "Result", ""], [target.cells() for target in listed])


def _spread(outcome: Outcome, figure: str) -> str:
    if not (values := outcome.values(figure)):
        return ""
    middle, least, most = map(number, (outcome.median(figure), min(values), max(values)))
    return middle if least == most else f"{middle} ({least}–{most})"


def markdown(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
