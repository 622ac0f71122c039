"""Where a loader stands in its epochs."""

from typing import Any

import numpy as np

from shardmill.loading.plan import Plan
from shardmill.loading.selection import Selection
from shardmill.loading.state import State
from shardmill.loading.steps import Position, Steps


class Pass:
    """One iteration over a loader, and how many of its steps have been handed out."""

    __slots__ = ("done", "steps")

    def __init__(self, steps: Steps) -> None:
        self.steps, self.done = steps, 0


class Progress:
    """An epoch stays current until its pass ends, so a loop body sees the same one throughout.

    A training script may call `set_epoch` with the saved epoch after loading a state. That keeps
    the state's position, even at the epoch's end, where the pass is then empty.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.epoch = 0
        self.current: Pass | None = None
        self._position = Position()
        self._loaded: State | None = None
        self._plan: Plan | None = None

    def steps(self, world_size: int, position: Position | None = None) -> Steps:
        """The steps of this epoch from `position` on; by default, those still to come."""
        return Steps(self._plan_of(self.epoch), position or self._next(), world_size)

    def begin(self, world_size: int) -> Pass:
        self.interrupt()
        self.current, self._loaded = Pass(self.steps(world_size)), None
        return self.current

    def set_epoch(self, epoch: int) -> None:
        saved, position = self._loaded, Position()
        if saved and saved.epoch == epoch:
            position = Position(saved.batch, saved.offset)
        self.epoch, self.current, self._position = epoch, None, position

    def interrupt(self) -> None:
        """End the current pass where it stands."""
        if self._is_finished():
            self.set_epoch(self.epoch + 1)
        self._position, self.current = self._next(), None

    def save(self) -> dict[str, Any]:
        batch, offset = self._next()
        place = {"epoch": self.epoch, "batch": batch, "offset": offset}
        return (
            self._initial()
            .model_copy(update={**place, "finished": self._is_finished()})
            .to_fields()
        )

    def load(self, fields: object) -> None:
        saved = self._initial().restore(fields)
        plan = self._plan_of(saved.epoch)
        units = (
            plan.units(np.array([saved.batch]))[0]
            if saved.batch < plan.batches and saved.offset
            else 1
        )
        if saved.batch > plan.batches or saved.offset >= units:
            raise State.damaged(f"the epoch has no batch {saved.batch} at offset {saved.offset}")
        self._loaded = saved
        self.set_epoch(saved.epoch + saved.finished)

    def __getstate__(self) -> dict[str, Any]:
        copied = object.__new__(Progress)
        copied.__dict__.update(self.__dict__, _plan=None)
        copied.interrupt()
        return copied.__dict__

    def _next(self) -> Position:
        return self.current.steps.after(self.current.done) if self.current else self._position

    def _is_finished(self) -> bool:
        return self.current is not None and self.current.done == len(self.current.steps)

    def _initial(self) -> State:
        return State.initial(self._selection.mix, self._selection.batching)

    def _plan_of(self, epoch: int) -> Plan:
        if self._plan is None or self._plan.epoch != epoch:
            self._plan = Plan(self._selection.spans(epoch), self._selection.batching, epoch)
        return self._plan
