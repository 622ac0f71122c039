"""Where a loader stands in its epochs."""

from typing import Any

import numpy as np

from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.selection import Selection
from shardmill.loading.planning.steps import Position, Steps
from shardmill.loading.state import State


class Pass:
    """One iteration over a loader, and how many of its steps have been handed out."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self.done, self.is_open = steps, 0, True

    @property
    def is_finished(self) -> bool:
        return self.done == len(self.steps)


class Progress:
    """An epoch stays current until its loop is left, so the loop's body sees one throughout.

    A training script may call `set_epoch` with the saved epoch after loading a state. That keeps
    the state's position, even at the epoch's end, where the pass is then empty.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.current: Pass | None = None
        self._epoch, self._position = 0, Position()
        self._loaded: State | None = None
        self._plan: Plan | None = None

    @property
    def epoch(self) -> int:
        return self._place(in_loop=self.current is not None and self.current.is_open)[0]

    def steps(self, world_size: int, position: Position | None = None) -> Steps:
        """The steps of this epoch from `position` on; by default, those still to come."""
        epoch, coming = self._place(in_loop=self.current is not None and self.current.is_open)
        return Steps(self._plan_of(epoch), position or coming, world_size)

    def begin(self, world_size: int) -> Pass:
        self.end_pass()
        self.current, self._loaded = Pass(self.steps(world_size)), None
        return self.current

    def end_pass(self) -> None:
        self._epoch, self._position = self._place(in_loop=False)
        self.current = None

    def set_epoch(self, epoch: int) -> None:
        saved, position = self._loaded, Position()
        if saved and saved.epoch == epoch:
            position = Position(saved.batch, saved.offset)
        self._epoch, self._position, self.current = epoch, position, None

    def save(self) -> dict[str, Any]:
        saved = self._loaded
        if saved and saved.epoch <= self._epoch <= saved.epoch + saved.finished:
            return saved.to_fields()
        epoch, (batch, offset) = self._place(in_loop=True)
        finished = self.current is not None and self.current.is_finished
        place = {"epoch": epoch, "batch": batch, "offset": offset, "finished": finished}
        return self._initial().model_copy(update=place).to_fields()

    def load(self, fields: object) -> None:
        saved = self._initial().restore(fields)
        plan, units = self._plan_of(saved.epoch), 1
        if saved.offset and saved.batch < plan.batches:
            units = plan.units(np.array([saved.batch]))[0]
        if saved.batch > plan.batches or saved.offset >= units:
            raise State.damaged(f"the epoch has no batch {saved.batch} at offset {saved.offset}")
        self._loaded = saved
        self.set_epoch(saved.epoch + saved.finished)

    def __getstate__(self) -> dict[str, Any]:
        epoch, position = self._place(in_loop=False)
        idle = {"_epoch": epoch, "_position": position, "current": None, "_plan": None}
        return self.__dict__ | idle

    def _place(self, in_loop: bool) -> tuple[int, Position]:
        if self.current is None:
            return self._epoch, self._position
        if self.current.is_finished and not in_loop:
            return self._epoch + 1, Position()
        return self._epoch, self.current.steps.after(self.current.done)

    def _initial(self) -> State:
        return State.initial(self._selection.mix, self._selection.batching)

    def _plan_of(self, epoch: int) -> Plan:
        if self._plan is None or self._plan.epoch != epoch:
            self._plan = Plan(self._selection.spans(epoch), self._selection.batching, epoch)
        return self._plan
