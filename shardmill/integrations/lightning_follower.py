"""The hooks with which Lightning resumes its Loaders, also on other data."""

import sys
from operator import length_hint
from typing import Any

from shardmill.base.errors import Error
from shardmill.integrations.lightning_plugin import is_loader_state, release_fault, resumes_a_loader
from shardmill.integrations.run_record import KEY, RunRecord
from shardmill.integrations.schedules import renew_rate
from shardmill.loading.loader import Loader
from shardmill.loading.state import State

_ALONE = "To carry on with other data, train on one Loader, whose Mix can hold several datasets."


class Follower:
    """The hooks of FollowLoader, which each of Lightning's two packages has as its own Callback.

    A Loader that is the only training loader decides the epoch. Beside others it cannot, as
    Lightning takes a shorter one through several of its epochs, or ends a longer one early.
    """

    def __init__(self, carry_on: bool = False) -> None:
        self._carry_on = carry_on
        self._loaders: list[Loader] = []
        self._records: list[RunRecord] = []
        self._frequencies: list[tuple[Any, int]] = []

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if fault := release_fault(type(trainer.fit_loop).__module__.partition(".")[0]):
            raise Error(f"FollowLoader cannot be used. {fault}")

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if not resumes_a_loader(trainer, checkpoint):
            return
        trainer.fit_loop.setup_data()
        if not (loaders := _loaders_of(trainer)):
            trainer.fit_loop._combined_loader = None  # Lightning loads states only as it sets up
            return
        loop, saved = checkpoint["loops"]["fit_loop"], _records_in(checkpoint)
        if len(saved) != len(loaders):
            raise Error(
                f"The checkpoint's number of training Loaders is {len(saved)}, and this run's is "
                f"{len(loaders)}. Give the Trainer the loaders that it was saved with."
            )
        states = loop["state_dict"].pop("combined_loader")  # or Lightning would load them as well
        if _is_alone(trainer):
            epoch, records = self._resume_alone(loaders[0], saved[0])
        else:
            epoch, records = _resume_together(loaders, saved)
            if records[0].batches:
                _resume_others(trainer, states)
        _move(loop, epoch, records[0].batches)
        trainer.fit_loop._last_train_dl_reload_epoch = epoch
        self._loaders, self._records = loaders, records

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if not (loaders := _loaders_of(trainer)):
            return
        if trainer.fit_loop._data_fetcher.length is None:
            raise Error(
                "One of the training loaders has no length, so Lightning would read each Loader "
                "ahead of the step, and lose its place. Set limit_train_batches to a number of "
                'batches, or use CombinedLoader(mode="min_size").'
            )
        for loader in loaders:
            loader._progress.is_followed = True
        if self._carry_on:
            for config in trainer.lr_scheduler_configs:
                renew_rate(config.scheduler)
        if self._records and trainer.fit_loop.restarted_mid_epoch:  # so no epoch will start
            _set_length(trainer, self._records[0].batches)
            _hold_places(trainer)
            if trainer.current_epoch < self._records[0].ended_epochs:
                self._hold_epoch_schedulers(trainer)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if loaders := _loaders_of(trainer):
            _set_length(trainer, 0)
        if loaders != self._loaders:  # as Lightning may ask for new ones each epoch
            earlier = dict(enumerate(self._records))
            records = [RunRecord.of(loader, earlier.get(n)) for n, loader in enumerate(loaders)]
            self._loaders, self._records = loaders, records
        if not _is_alone(trainer):
            self._update(trainer_epoch=trainer.current_epoch)
            self._note_places(0)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A checkpoint has no gradients, so the batches since the last step must come again.
        if trainer.fit_loop._should_accumulate() and not trainer.is_last_batch:
            return
        self._note_places(batch_idx + 1)
        if trainer.is_last_batch:
            self._update(ended_epochs=trainer.current_epoch + 1)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        for config, frequency in self._frequencies:
            config.frequency = frequency
        self._frequencies.clear()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if records := [record.to_fields() for record in self._records]:
            checkpoint[KEY] = records[0] if len(records) == 1 else records

    def _resume_alone(self, loader: Loader, saved: RunRecord) -> tuple[int, list[RunRecord]]:
        """Puts the only loader at its next batch. Returns the epoch, and its record."""
        remedy = (
            "To carry on without repeating a row, give the Trainer the callback "
            f"{type(self).__module__}.FollowLoader(carry_on=True)."
        )
        record = saved.resume(loader, self._carry_on, remedy)
        state = State.read(saved.loader)
        was_cut = saved.ended_epochs > state.epoch and not state.finished  # by limit_train_batches
        if was_cut and loader.epoch == state.epoch:
            loader.set_epoch(state.epoch + 1)
            record = record.at(loader, 0)
        return loader.epoch, [record]

    def _note_places(self, batches: int) -> None:
        pairs = zip(self._records, self._loaders, strict=True)
        self._records = [record.at(loader, batches) for record, loader in pairs]

    def _update(self, **fields: int) -> None:
        self._records = [record.model_copy(update=fields) for record in self._records]

    def _hold_epoch_schedulers(self, trainer: Any) -> None:
        """Keeps an epoch that new rows have opened again from stepping its schedulers twice."""
        for config in trainer.lr_scheduler_configs:
            if config.interval == "epoch" and not config.reduce_on_plateau:
                self._frequencies.append((config, config.frequency))
                config.frequency = sys.maxsize


def _loaders_of(trainer: Any) -> list[Loader]:
    combined = trainer.fit_loop._combined_loader
    everything = () if combined is None else combined.flattened
    return [each for each in everything if isinstance(each, Loader)]


def _is_alone(trainer: Any) -> bool:
    return len(trainer.fit_loop._combined_loader.flattened) == 1


def _records_in(checkpoint: dict[str, Any]) -> list[RunRecord]:
    """Returns a checkpoint's records, or makes them from what Lightning saves by itself."""
    if fields := checkpoint.get(KEY):
        return list(map(RunRecord.read, fields if isinstance(fields, list) else [fields]))
    loop = checkpoint["loops"]["fit_loop"]
    progress = loop["epoch_loop.batch_progress"]
    epoch = max(loop["epoch_progress"]["current"]["started"] - 1, 0)
    ended, batches = epoch + progress["is_last_batch"], progress["current"]["ready"]
    return [
        RunRecord(loader=state, batches=batches, ended_epochs=ended, trainer_epoch=epoch)
        for state in filter(is_loader_state, loop["state_dict"]["combined_loader"])
    ]


def _resume_together(loaders: list[Loader], saved: list[RunRecord]) -> tuple[int, list[RunRecord]]:
    """Puts Loaders that are not alone at their next batches. Returns the epoch, and records."""
    epoch, batches = saved[0].trainer_epoch, saved[0].batches
    if epoch is None:  # the checkpoint's Loader was alone
        epoch = State.read(saved[0].loader).epoch
    if saved[0].ended_epochs > epoch:
        epoch, batches = epoch + 1, 0
    records = []
    for loader, record in zip(loaders, saved, strict=True):
        record = record.resume(loader, carry_on=False, remedy=_ALONE)
        if not batches:
            loader._progress.restart()
            loader.set_epoch(epoch)
        records.append(record.at(loader, batches).model_copy(update={"trainer_epoch": epoch}))
    return epoch, records


def _resume_others(trainer: Any, states: list[Any]) -> None:
    """Gives their states to the loaders of other libraries, as Lightning would have."""
    loop = trainer.fit_loop
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    for each, state in zip(stateful, states, strict=True):
        if not isinstance(each, Loader):
            each.load_state_dict(state)
    iter(loop._data_fetcher)


def _hold_places(trainer: Any) -> None:
    """Keeps Lightning from taking a Loader that has ended this epoch back to the epoch's start."""
    combined = trainer.fit_loop._combined_loader
    for number, each in enumerate(combined.flattened):
        if isinstance(each, Loader) and each.epoch > trainer.current_epoch:
            if combined._mode == "max_size":  # in which it gives no more
                combined._iterator.iterators[number] = iter(())
            each._progress.ignores_next_epoch = True


def _move(loop: dict[str, Any], epoch: int, batches: int) -> None:
    """Rewrites the saved counters of a fit loop, as if it had just done these batches."""
    begun = epoch + bool(batches)
    epochs = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
    loop["epoch_progress"] = {"current": epochs, "total": epochs}
    total = loop["epoch_loop.batch_progress"]["total"]["processed"]
    loop["epoch_loop.batch_progress"] = {
        "current": dict.fromkeys(epochs, batches),
        "total": dict.fromkeys(epochs, total),
        "is_last_batch": False,
    }


def _set_length(trainer: Any, done: int) -> None:
    """Sets this epoch's length, and all that Lightning has derived from the one that it read."""
    loop, limit = trainer.fit_loop, trainer.limit_train_batches
    combined = loop._combined_loader
    lengths = [_length_of(each, trainer.current_epoch, done) for each in combined.flattened]
    length = min(lengths) if combined._mode == "min_size" else max(lengths)
    length = min(length, limit) if isinstance(limit, int) else int(length * limit)
    length = max(length, done + 1)
    loop.max_batches = combined.limits = loop._data_fetcher.length = length
    if isinstance(interval := trainer.val_check_interval, float) and trainer.val_check_batch:
        trainer.val_check_batch = max(int(length * interval), 1)


def _length_of(loader: Any, epoch: int, done: int) -> int:
    """Returns the batch of Lightning's epoch by which a loader has ended, given those `done`."""
    if not isinstance(loader, Loader):
        return length_hint(loader, sys.maxsize)
    return done + loader.remaining if loader.epoch == epoch else done
