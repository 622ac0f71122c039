"""The data that a checkpoint was trained on, kept in its trainer_state.json."""

import math
from functools import cache, partial
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME

from shardmill.integrations.run_record import KEY, RunRecord
from shardmill.integrations.schedules import renew_rate
from shardmill.integrations.transformers.internals import unknown_release
from shardmill.loading.history import History
from shardmill.loading.loader import Loader
from shardmill.loading.planning.rank_steps import EpochSteps, Position
from shardmill.loading.state import State

_REMEDY = (
    "To carry on without repeating a row, make the Trainer with carry_on=True. To go on from an "
    "epoch's start instead, set ignore_data_skip=True."
)


class DataRecord(TrainerCallback):
    """A callback that resumes a Loader from a checkpoint, and keeps its place in the next ones.

    Trainer would work out its place from its step, which is right only while every epoch has one
    length. So it is told to start with `first_epoch`, at `first_batch`.
    """

    def __init__(
        self, loader: Loader, args: TrainingArguments, checkpoint: str | None, carry_on: bool
    ) -> None:
        state = TrainerState()
        if checkpoint:
            state = TrainerState.load_from_json(str(Path(checkpoint, TRAINER_STATE_NAME)))
        loader._progress.restart()
        saved = _record_in(state, loader)
        if saved and not args.ignore_data_skip:
            self._record = saved.resume(loader, carry_on, _REMEDY)
        else:
            loader.set_epoch(int(state.epoch or 0))
            self._record = RunRecord.of(loader, saved)
        self._loader, self._args, self._first_step = loader, args, state.global_step
        self._carry_on = carry_on
        self.first_epoch = loader.epoch
        # Trainer steps at each multiple of the accumulation, which may have been another.
        self.first_batch = self.steps_for(self._record.batches) * args.gradient_accumulation_steps
        self._first_length = self.first_batch + loader.remaining
        self._length = cache(partial(loader._progress.length, world_size=loader.world_size))
        self._lengths_can_differ = loader._progress.lengths_can_differ

    def batches_in(self, epoch: int) -> int:
        """Returns an epoch's length by Trainer's count, which includes the batches of old data."""
        if epoch == self.first_epoch:
            return self._first_length
        return self._length(epoch if self._lengths_can_differ else self.first_epoch + 1)

    def steps_for(self, batches: int) -> int:
        return math.ceil(batches / self._args.gradient_accumulation_steps)

    def end(self) -> tuple[int, int]:
        """Returns the numbers of epochs and of optimiser steps at which the run ends."""
        args, epoch = self._args, self.first_epoch
        step = self._first_step - self.steps_for(self.first_batch)
        if args.max_steps > 0:
            while max(step, self._first_step) < args.max_steps:
                step, epoch = step + max(self.steps_for(self.batches_in(epoch)), 1), epoch + 1
            return epoch, args.max_steps
        while epoch < args.num_train_epochs:
            share = min(args.num_train_epochs - epoch, 1)
            step += math.ceil(share * self.steps_for(self.batches_in(epoch)))
            epoch += 1
        return epoch, max(step, self._first_step)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        _keep(self._record, state)
        if self._carry_on:
            renew_rate(parts["lr_scheduler"])

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # Trainer fetches a whole step's batches ahead, so only now has it trained on them all.
        epoch = self._loader.epoch
        batches = self.batches_in(epoch) - self._loader.remaining
        place, theirs = epoch + batches / self.batches_in(epoch), state.epoch or 0
        if not math.isclose(theirs, place, rel_tol=1e-12):
            raise unknown_release(f"is at epoch {theirs:g} while its Loader is at {place:g}")
        _keep(self._record.at(self._loader, batches), state)


def _keep(record: RunRecord, state: TrainerState) -> None:
    state.stateful_callbacks[KEY] = record.to_fields()  # type: ignore[call-overload,index]


def _record_in(state: TrainerState, loader: Loader) -> RunRecord | None:
    if not (fields := state.stateful_callbacks.get(KEY)):  # type: ignore[union-attr]
        return None
    if "counts" not in fields:
        return RunRecord.read(fields)
    # Release 0.2.0 saved the loader's start, and the counts from which its place follows.
    start, counts = State.read(fields["loader"]), fields["counts"]
    length, accumulation = counts["steps in an epoch"], counts["gradient_accumulation_steps"]
    epoch, step = divmod(state.global_step - 1, math.ceil(length / accumulation))
    batches = min((step + 1) * accumulation, length)
    plan = History((), {}, loader.mix.datasets).selection(start).plan(epoch)
    position = EpochSteps(plan, Position(), counts["world size"]).after(batches)
    place = {"epoch": epoch, **position._asdict(), "finished": batches == length}
    return RunRecord(data=fields["data"], loader=fields["loader"] | place, batches=batches)
