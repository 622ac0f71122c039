"""The funnel: how many rows each step took and dropped, and why, with a few that it dropped."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardmill.base.text import percent, visible
from shardmill.base.wording import abridged, counted
from shardmill.formats.dropped_rows import DEDUP, LONG_ROWS, OVERFLOW, QUARANTINE
from shardmill.report.commands import rows_command
from shardmill.report.section import Examples, Section, Subject
from shardmill.report.sections.dropped_examples import dropped_examples
from shardmill.revisions.dropped_places import DroppedPlaces

_HEADER = ["Split", "Step", "Why", "Rows in", "Dropped", "Share", "Rows out"]
_REASONS_SHOWN = 3


@dataclass
class _Step:
    """One step's rows over a split's generations. Only a row step has `rows_in` and `rows_out`."""

    dropped: int = 0
    rows_in: int | None = None
    rows_out: int | None = None
    reasons: Counter[str] = field(default_factory=Counter)


def describe_funnel(subject: Subject) -> Iterator[Section]:
    """Tabulate each split's steps, if any split has one or lost a row."""
    all_places = [DroppedPlaces(subject.revision, split) for split in subject.figures.splits]
    holdouts = [places for places in all_places if places.is_holdout]
    rows, examples, commands, total, unrecorded = [], list[Examples](), [], 0, 0
    for places in (places for places in all_places if places not in holdouts):
        split = places.split
        made = [places, *holdouts] if split == "train" else [places]
        if not (steps := _steps(made)):
            continue
        rows += [[split, *_cells(name, step)] for name, step in steps.items()]
        for own in made:
            kept = f"{subject.figures.splits[own.split].rows:,}"
            rows.append([split, f"stored in {own.split}", "", "", "", "", kept])
        total += sum(step.dropped for step in steps.values())
        unrecorded += places.unrecorded()
        if any(generation.dropped_files() for generation in places.generations):
            commands += rows_command(f"All that {split} lost", subject.revision, split, "--dropped")
            for name, step in steps.items():
                if step.dropped and subject.samples:
                    examples.append(dropped_examples(subject, places, name, step.dropped))
    if not rows:
        return
    note = f"The build dropped {counted(total, 'row')}."
    if unrecorded:
        note += f" An earlier release kept no record of {counted(unrecorded, 'dropped row')}."
    headlines = [f"{counted(total, 'row')} dropped"] if total else []
    yield Section(
        "funnel",
        "Funnel",
        note,
        _HEADER,
        rows,
        numbers_from=3,
        examples=examples,
        commands=commands,
        headlines=headlines,
    )


def _steps(made: list[DroppedPlaces]) -> dict[str, _Step]:
    """Add up the steps of the first split's sources, which give rows to all of these."""
    steps: dict[str, _Step] = {}
    for generation in made[0].generations:
        for own in generation.steps:
            step = steps.setdefault(own.name, _Step())
            step.rows_in = (step.rows_in or 0) + own.rows_in
            step.rows_out = (step.rows_out or 0) + own.rows_out
            step.dropped += sum(own.dropped.values())
            step.reasons.update(own.dropped)
    generations = [generation for places in made for generation in places.generations]
    for name, count, reason in (
        (QUARANTINE, sum(g.quarantined for g in generations), "it is a bad record"),
        (OVERFLOW, sum(g.counts.get(LONG_ROWS, 0) for g in generations), "it exceeds max_length"),
        (DEDUP, sum(g.duplicates for g in generations), "it repeats another row"),
    ):
        if count:
            step = steps.setdefault(name, _Step())
            step.dropped += count
            step.reasons[reason] += count
    return steps


def _cells(name: str, step: _Step) -> list[str]:
    reasons = [visible(reason) for reason in step.reasons]
    if len(reasons) > 1:
        reasons = [f"{visible(why)} ({count:,})" for why, count in step.reasons.most_common()]
    return [
        visible(name),
        abridged(reasons, _REASONS_SHOWN, "; "),
        "" if step.rows_in is None else f"{step.rows_in:,}",
        f"{step.dropped:,}",
        percent(step.dropped / step.rows_in) if step.rows_in else "",
        "" if step.rows_out is None else f"{step.rows_out:,}",
    ]
