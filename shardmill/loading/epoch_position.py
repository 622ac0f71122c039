"""Where a loader stands in its epochs."""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardmill.base.errors import Error
from shardmill.loading.history import History
from shardmill.loading.planning.batching import Batching, whole_number
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.rank_steps import EpochSteps, Position
from shardmill.loading.planning.selection import Selection
from shardmill.loading.state import State

# Less data than this is planned and read sooner than a training step is taken.
_LEAST_ROWS_AHEAD = 50_000
_LEAST_BYTES_AHEAD = 16_000_000


class Pass:
    """One iteration over a loader, and how many of its steps have been handed out."""

    def __init__(self, steps: EpochSteps) -> None:
        self.steps, self.done, self.is_open = steps, 0, True

    @property
    def is_finished(self) -> bool:
        return self.done == len(self.steps)


class _Planner:
    """A thread that plans an epoch while the one before it ends."""

    def __init__(
        self, epoch: int, make: Callable[[int], Plan], then: Callable[[Plan], None]
    ) -> None:
        self._plans: dict[int, Plan] = {}

        def run() -> None:
            with suppress(Exception):  # that epoch will meet it again, if it ever comes
                self._plans[epoch] = make(epoch)
                then(self._plans[epoch])

        self._thread = threading.Thread(target=run, name="shardmill-window-ahead")
        self._thread.start()

    def plan_of(self, epoch: int) -> Plan | None:
        self._thread.join()
        return self._plans.get(epoch)


class Progress:
    """A loader's epoch and its position there, with that epoch's plan.

    An epoch stays current until its loop is left, so the loop's body sees one throughout.

    A training script may call `set_epoch` with the saved epoch after loading a state. That keeps
    the state's position, even at the epoch's end, where the pass is then empty.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.current: Pass | None = None
        self._epoch, self._position = 0, Position()
        self._loaded: State | None = None
        self._plan: Plan | None = None
        self._planner: _Planner | None = None
        self._history = History((), {}, selection.mix.datasets)
        self._first_epoch: int | None = None  # one that carries on, until it has begun
        self._even_epochs, self._drops_surplus = 0, False
        self.is_followed = False  # by a trainer that asks for each epoch's length
        self.ignores_next_epoch = False  # that such a trainer sets, as it resumes in mid-epoch
        self._lengths_by_world_size: dict[int, list[int]] = {}

    @property
    def lengths_can_differ(self) -> bool:
        """Whether two epochs could have different numbers of steps, were they not evened out."""
        selection, epoch = self._selection, self.epoch
        batching, schedule = selection.batching, selection.schedule
        if batching.fixed_rows or not batching.shuffle:
            return schedule.rows_can_differ
        if schedule.varies_by_epoch or batching.cut:
            return schedule.varies_by_epoch
        is_continued = epoch == schedule.continued_epoch
        plan = selection.ordinary_plan(epoch) if is_continued else self._plan_of(epoch)
        return plan.windows > 1

    def even_out(self, epochs: int) -> None:
        """Give the first epochs one length. States say so only if it can matter."""
        selection = self._selection
        batching = replace(selection.batching, epochs=epochs)
        if self.lengths_can_differ:
            selection.batching, self._plan, self._planner = batching, None, None
        self._even_epochs, self._lengths_by_world_size = epochs, {}
        is_fixed = batching.fixed_rows and not selection.schedule.rows_can_differ
        self._drops_surplus = batching.drop_last and batching.shuffle and not is_fixed

    def carry_on(self, fields: object) -> None:
        """Goes on from the state of a loader that may have had other data and settings."""
        saved, schedule = State.read(fields), self._selection.schedule
        history = History.ending_in(saved, self._selection.mix.datasets)
        is_same_data = self.initial().has_data_of(history.places[-1])
        epoch, is_continued = history.next_epoch(schedule, is_same_data)
        self._follow(history, epoch if is_continued else None)
        self._loaded, self._first_epoch = None, schedule.continued_epoch
        self.set_epoch(epoch)

    @property
    def epoch(self) -> int:
        return self._place(in_loop=self.current is not None and self.current.is_open)[0]

    @property
    def continued_epoch(self) -> int | None:
        return self._selection.schedule.continued_epoch

    def steps(self, world_size: int, position: Position | None = None) -> EpochSteps:
        """The steps of this epoch from `position` on; by default, those still to come."""
        epoch, coming = self._place(in_loop=self.current is not None and self.current.is_open)
        return EpochSteps(
            self._plan_of(epoch), position or coming, world_size, self._surplus(epoch, world_size)
        )

    def length(self, epoch: int, world_size: int) -> int:
        """Returns the steps of an ordinary epoch."""
        plan = self._selection.ordinary_plan(epoch)
        return len(EpochSteps(plan, Position(), world_size, self._surplus(epoch, world_size)))

    def begin(self, world_size: int) -> Pass:
        self.end_pass()
        self._require_a_step(world_size)
        self.current = Pass(self.steps(world_size))
        self._loaded = self._first_epoch = None
        return self.current

    def plan_ahead(self, prepare: Callable[[Plan], None]) -> None:
        """Make the next epoch's plan on a thread, and give it to `prepare` there."""
        plan = self._plan_of(self.epoch)
        is_large = plan.rows >= _LEAST_ROWS_AHEAD or plan.bytes >= _LEAST_BYTES_AHEAD
        if is_large and self._planner is None:
            self._planner = _Planner(plan.epoch + 1, self._selection.plan, prepare)

    def end_pass(self) -> None:
        self._epoch, self._position = self._place(in_loop=False)
        self.current = None

    def set_epoch(self, epoch: int) -> None:
        # A loop that counts its epochs from 0 again must still start with the one that carries on.
        if self._first_epoch is not None:
            self._follow(self._history, min(epoch, self._first_epoch))
        saved, position = self._loaded, Position()
        if saved and saved.epoch == epoch:
            position = Position(saved.batch, saved.offset)
        self._epoch, self._position, self.current = epoch, position, None

    def restart(self) -> None:
        """Goes to the start of the first epoch, wherever a loaded state stood."""
        self._loaded = None
        self.set_epoch(0)

    def state(self) -> State:
        saved = self._loaded
        if saved and saved.epoch <= self._epoch <= saved.epoch + saved.finished:
            return saved
        epoch, (batch, offset) = self._place(in_loop=True)
        finished = self.current is not None and self.current.is_finished
        place = {"epoch": epoch, "batch": batch, "offset": offset, "finished": finished}
        place["drops_surplus"] = self._drops_surplus
        state, history = self.initial(), self._history
        past: dict[str, Any] = {
            "history": history.places,
            "projects": history.projects | state.projects,
            "continued_epoch": self._selection.schedule.continued_epoch,
        }
        return state.model_copy(update=place | past)

    def initial(self) -> State:
        return State.initial(self._selection.schedule.mixes, self._selection.batching)

    def load(self, fields: object) -> None:
        saved = self.initial().restore(fields)
        before = self._history, self._selection.schedule.continued_epoch
        history = self._history
        if saved.history != history.places:
            history = History(saved.history, saved.projects, self._selection.mix.datasets)
        if saved.continued_epoch is not None and not saved.history:
            raise State.damaged("it carries on from nothing")
        self._follow(history, saved.continued_epoch)
        try:
            Position(saved.batch, saved.offset).check(self._plan_of(saved.epoch))
        except Error:
            self._follow(*before)
            raise
        self._loaded, self._drops_surplus, self._first_epoch = saved, saved.drops_surplus, None
        self.set_epoch(saved.epoch + saved.finished)

    def __getstate__(self) -> dict[str, Any]:
        epoch, position = self._place(in_loop=False)
        idle = dict.fromkeys(("current", "_plan", "_planner"))
        return self.__dict__ | idle | {"_epoch": epoch, "_position": position}

    def _require_a_step(self, world_size: int) -> None:
        """Refuses a Mix whose size is so small that `drop_last` leaves out all of it."""
        is_sized = all(mix.is_sized for mix in self._selection.schedule.mixes)
        if is_sized and not (steps := self.steps(world_size, Position())):
            raise Error(
                f"The Mix is too small for one step: drop_last leaves out all its "
                f"{steps.rows_dropped():,} rows. Raise its rows or tokens, or leave out drop_last."
            )

    def _place(self, in_loop: bool) -> tuple[int, Position]:
        """Returns the epoch and position. Outside the loop, a finished pass is the next's start."""
        if self.current is None:
            return self._epoch, self._position
        if self.current.is_finished and not in_loop:
            return self._epoch + 1, Position()
        return self._epoch, self.current.steps.after(self.current.done)

    def _surplus(self, epoch: int, world_size: int) -> int:
        """Returns the steps that an epoch has beyond the shortest of those that were evened out.

        They have equally many batches, but `drop_last` keeps a last step only where the batches
        that are left can be divided among all the ranks.
        """
        if not self._drops_surplus or epoch >= self._even_epochs or world_size == 1:
            return 0
        if epoch == self._selection.schedule.continued_epoch:
            return 0
        if world_size not in self._lengths_by_world_size:
            plans = map(self._selection.ordinary_plan, range(self._even_epochs))
            lengths = [len(EpochSteps(plan, Position(), world_size)) for plan in plans]
            self._lengths_by_world_size[world_size] = lengths
        lengths = self._lengths_by_world_size[world_size]
        return lengths[epoch] - min(lengths)

    def _plan_of(self, epoch: int) -> Plan:
        if self._plan is None or self._plan.epoch != epoch:
            planner, self._planner = self._planner, None
            self._plan = (planner and planner.plan_of(epoch)) or self._selection.plan(epoch)
        return self._plan

    def _follow(self, history: History, continued_epoch: int | None) -> None:
        """Has an epoch carry on from a history, and drops the plans that were made otherwise."""
        schedule = self._selection.schedule
        if (history, continued_epoch) != (self._history, schedule.continued_epoch):
            self._history, self._plan, self._planner = history, None, None
            schedule.carry_on(continued_epoch, history.given)


class EpochSampler:
    """The `loader.sampler` that trainers expect. Lightning sets the epoch only there."""

    def __init__(self, progress: Progress, batching: Batching) -> None:
        self._progress, self._epochs = progress, batching.epochs or 0

    def set_epoch(self, epoch: int) -> None:
        if self._progress.ignores_next_epoch:
            self._progress.ignores_next_epoch = False
            return
        self._progress.set_epoch(whole_number("epoch", epoch))
        if self._progress.is_followed:
            return
        if self._progress.epoch == self._progress.continued_epoch:
            raise Error(
                "This Loader's epoch carries on from other data, so its length is not that of the "
                "others, and Lightning would leave rows out. Use the release in shardmill's "
                "'lightning' extra. In a loop of your own, call loader.set_epoch."
            )
        if epoch >= self._epochs and self._progress.lengths_can_differ:
            warnings.warn(
                "This Loader's epochs can differ in length, and a trainer that reads the length "
                "once leaves out the end of a longer one. Give the Loader epochs=, the number of "
                "epochs that you will train for.",
                stacklevel=1,
            )
