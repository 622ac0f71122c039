"""What each row step did to some sources' rows: its counts, the rows it dropped, and its time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from shardmill.formats.manifest import StepRows
from shardmill.rows.step import NO_REASON, StepInput, StepOutput


@dataclass(frozen=True)
class DroppedFromChunk:
    """The rows that a step dropped from one chunk, each with its reason.

    `positions` has the place in `source` of each one's record. A place is there more than once if
    an earlier step made several rows of that record.
    """

    source: str
    positions: np.ndarray
    reasons: list[str]

    @classmethod
    def of(cls, chunk: StepInput, output: StepOutput) -> Self:
        rows, why = output.dropped(chunk), output.why
        if isinstance(why, str):
            reasons = [why] * len(rows)
        else:
            reasons = [why.get(row, NO_REASON) for row in rows.tolist()]
        return cls(chunk.source, chunk.positions[rows], reasons)


@dataclass
class StepTally:
    """One step's counts, with `dropped` by reason.

    `seconds` and `from_cache`, a count of input rows, tell of this run, and are never stored.
    """

    name: str
    rows_in: int = 0
    rows_out: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    seconds: Annotated[float, Field(exclude=True)] = field(default=0, compare=False)
    from_cache: Annotated[int, Field(exclude=True)] = field(default=0, compare=False)

    def note(self, chunk: StepInput, output: StepOutput, seconds_waited: float) -> None:
        self.rows_in += len(chunk.rows)
        self.rows_out += len(output.rows)
        self.seconds += seconds_waited if output.seconds is None else output.seconds
        self.from_cache += len(chunk.rows) if output.is_from_cache else 0

    def note_dropped(self, rows: DroppedFromChunk) -> None:
        """Every row that any row step drops passes here, also when the step is cached."""
        self.dropped.update(rows.reasons)

    def add(self, other: "StepTally") -> None:
        self.rows_in += other.rows_in
        self.rows_out += other.rows_out
        self.dropped.update(other.dropped)
        self.seconds += other.seconds
        self.from_cache += other.from_cache

    def as_stored(self) -> StepRows:
        dropped = dict(sorted(self.dropped.items()))
        return StepRows(
            name=self.name, rows_in=self.rows_in, rows_out=self.rows_out, dropped=dropped
        )


def add_tallies(totals: list[StepTally], tallies: list[StepTally]) -> None:
    """Add each tally to the total of its name, which is appended if there is none."""
    for tally in tallies:
        total = next((total for total in totals if total.name == tally.name), None)
        if total is None:
            totals.append(total := StepTally(tally.name))
        total.add(tally)
