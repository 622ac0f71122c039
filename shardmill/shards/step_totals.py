"""What the row steps did over all generations: the summary's lines, and a split left empty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.base.wording import counted
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.tally import StepTally, add_tallies
from shardmill.shards.generation import Surveyed

_SLOW_SECONDS = 30


@dataclass(frozen=True)
class StepTotals:
    """Each row step's tally, in order.

    `cacheable` names the steps that `cache: true` would spare. `uncounted` is the number of
    generations that an earlier release built, which kept no tallies.
    """

    tallies: Sequence[StepTally] = ()
    cacheable: frozenset[str] = frozenset()
    uncounted: int = 0

    def lines(self) -> Iterator[str]:
        if self.tallies:
            without = f", without {counted(self.uncounted, 'generation')} of an earlier release"
            yield f"steps{without if self.uncounted else ''}:"
        for tally in self.tallies:
            line = f"  {tally.name}: {tally.rows_in:,} rows in, {tally.rows_out:,} out"
            line += f", {tally.seconds:,.1f} s" if tally.seconds else ", not run"
            if tally.from_cache:
                line += f", {counted(tally.from_cache, 'row')} from its cache"
            if tally.seconds >= _SLOW_SECONDS and tally.name in self.cacheable:
                line += ". With `cache: true` in rows.steps, other edits would not run it again."
            yield line


def step_totals(pipeline: RowPipeline, generations: Sequence[Surveyed]) -> StepTotals:
    totals = [StepTally(step.params.name) for step in pipeline.row_steps]
    for generation in generations:
        add_tallies(totals, generation.survey.steps)
    stepped = [g for g in generations if pipeline.steps_of(g.plan.inputs.split)]
    uncounted = sum(not generation.survey.steps for generation in stepped)
    if uncounted == len(stepped):
        return StepTotals()
    cacheable = frozenset(step.params.name for step in pipeline.row_steps if not step.params.cache)
    return StepTotals(totals, cacheable, uncounted)


def require_rows_left(pipeline: RowPipeline, generations: Sequence[Surveyed]) -> None:
    """Refuse a split of which a step has dropped every row."""
    for split in pipeline.context.splits:
        surveys = [g.survey for g in generations if g.plan.inputs.split == split]
        if any(any(survey.findings.source_rows) for survey in surveys):
            continue
        totals: list[StepTally] = []
        for survey in surveys:
            add_tallies(totals, survey.steps)
        for step, tally in zip(pipeline.steps_of(split), totals, strict=False):
            if tally.rows_in and not tally.rows_out:
                raise Error(
                    f"{step.name} left no rows of the {tally.rows_in:,} that the split {split} "
                    "had. Correct the step or, if it is not meant for this split, list the others "
                    "under its `splits` in rows.steps."
                )
