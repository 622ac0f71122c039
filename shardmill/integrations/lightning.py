"""A callback with which Lightning resumes a Loader, also on other data."""

import sys
from typing import Any

from shardmill.base.errors import require
from shardmill.integrations.run_record import KEY, RunRecord
from shardmill.loading.loader import Loader
from shardmill.loading.state import State

require("lightning", "lightning", "FollowLoader")

from lightning.pytorch import Callback, LightningModule, Trainer  # noqa: E402
from lightning.pytorch.utilities.types import LRSchedulerConfig  # noqa: E402

from shardmill.integrations.lightning_plugin import resumes_a_loader  # noqa: E402

_REMEDY = (
    "To carry on without repeating a row, give the Trainer the callback "
    "shardmill.integrations.lightning.FollowLoader(carry_on=True)."
)


class FollowLoader(Callback):
    """A callback that has Lightning take each epoch's length and its place there from the Loader.

    It keeps every revision that the run has read in the checkpoints. With `carry_on`, a checkpoint
    of other data or batch settings resumes too, without the rows that its epoch had trained on.
    A Trainer gets one by itself, so pass it only for that. It leaves other training data alone.
    """

    def __init__(self, carry_on: bool = False) -> None:
        self._carry_on = carry_on
        self._record: RunRecord | None = None
        self._loader: Loader | None = None
        self._frequencies: list[tuple[LRSchedulerConfig, int]] = []

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not resumes_a_loader(trainer, checkpoint):
            return
        trainer.fit_loop.setup_data()
        if not isinstance(loader := trainer.train_dataloader, Loader):
            trainer.fit_loop._combined_loader = None  # Lightning loads states only as it sets up
            return
        loop, saved = checkpoint["loops"]["fit_loop"], _record_in(checkpoint)
        del loop["state_dict"]["combined_loader"]  # or Lightning would load it as well
        record = saved.resume(loader, self._carry_on, _REMEDY)
        state = State.read(saved.loader)
        was_cut = saved.ended_epochs > state.epoch and not state.finished  # by limit_train_batches
        if was_cut and loader.epoch == state.epoch:
            loader.set_epoch(state.epoch + 1)
            record = record.at(loader, 0)
        _move(loop, loader.epoch, record.batches)
        trainer.fit_loop._last_train_dl_reload_epoch = loader.epoch
        self._loader, self._record = loader, record

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not isinstance(loader := trainer.train_dataloader, Loader):
            return
        loader._progress.is_followed = True
        if self._record and trainer.fit_loop.restarted_mid_epoch:  # so no epoch will start
            _set_length(trainer, self._record.batches, loader.remaining)
            if loader.epoch < self._record.ended_epochs:
                self._hold_epoch_schedulers(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not isinstance(loader := trainer.train_dataloader, Loader):
            self._loader = self._record = None
            return
        _set_length(trainer, 0, loader.remaining)
        if loader is not self._loader:  # as Lightning may ask for a new one each epoch
            self._loader, self._record = loader, RunRecord.of(loader, self._record)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._loader is None or self._record is None:
            return
        # A checkpoint has no gradients, so the batches since the last step must come again.
        if trainer.fit_loop._should_accumulate() and not trainer.is_last_batch:
            return
        self._record = self._record.at(self._loader, batch_idx + 1)
        if trainer.is_last_batch:
            ended = {"ended_epochs": trainer.current_epoch + 1}
            self._record = self._record.model_copy(update=ended)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for config, frequency in self._frequencies:
            config.frequency = frequency
        self._frequencies.clear()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._record:
            checkpoint[KEY] = self._record.to_fields()

    def _hold_epoch_schedulers(self, trainer: Trainer) -> None:
        """Keeps an epoch that new rows have opened again from stepping its schedulers twice."""
        for config in trainer.lr_scheduler_configs:
            if config.interval == "epoch" and not config.reduce_on_plateau:
                self._frequencies.append((config, config.frequency))
                config.frequency = sys.maxsize


def _record_in(checkpoint: dict[str, Any]) -> RunRecord:
    """Returns a checkpoint's record, or makes one from what Lightning saves by itself."""
    if KEY in checkpoint:
        return RunRecord.read(checkpoint[KEY])
    loop = checkpoint["loops"]["fit_loop"]
    [state] = loop["state_dict"]["combined_loader"]
    progress = loop["epoch_loop.batch_progress"]
    ended = State.read(state).epoch + progress["is_last_batch"]
    return RunRecord(loader=state, batches=progress["current"]["ready"], ended_epochs=ended)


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


def _set_length(trainer: Trainer, done: int, remaining: int) -> None:
    """Sets this epoch's length, and all that Lightning has derived from the one that it read."""
    limit, length = trainer.limit_train_batches, done + remaining
    length = min(length, limit) if isinstance(limit, int) else int(length * limit)
    length = max(length, done + 1)
    loop: Any = trainer.fit_loop
    loop.max_batches = loop._combined_loader.limits = loop._data_fetcher.length = length
    if isinstance(interval := trainer.val_check_interval, float) and trainer.val_check_batch:
        trainer.val_check_batch = max(int(length * interval), 1)
