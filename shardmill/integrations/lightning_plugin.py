"""The entry point by which Lightning follows a Loader without being told to.

Lightning loads this for every Trainer, so it imports no more of shardmill until a Loader is used.
"""

import sys
from typing import Any

from lightning import __version__
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

# FollowLoader sets counters of the fit loop. Keep this in step with the `lightning` extra.
_TESTED_RELEASE = "2.6."


def callbacks() -> list[Callback]:
    """Returns the callbacks that Lightning adds to each Trainer."""
    return [FollowByDefault()] if __version__.startswith(_TESTED_RELEASE) else []


class FollowByDefault(Callback):
    """A callback that adds FollowLoader to a Trainer that trains on a Loader and has none."""

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if resumes_a_loader(trainer, checkpoint) and (added := _add_follower(trainer)):
            added.on_load_checkpoint(trainer, pl_module, checkpoint)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = sys.modules.get("shardmill.loading.loader")
        is_loader = module is not None and isinstance(trainer.train_dataloader, module.Loader)
        if is_loader and (added := _add_follower(trainer)):
            added.on_train_start(trainer, pl_module)


def resumes_a_loader(trainer: Trainer, checkpoint: dict[str, Any]) -> bool:
    """Whether training goes on from a checkpoint that holds the state of one Loader."""
    if trainer.state.fn != TrainerFn.FITTING:
        return False
    loop = checkpoint.get("loops", {}).get("fit_loop", {})
    match loop.get("state_dict", {}).get("combined_loader"):
        case [{"format_version": _, "data": _, "settings": _}]:
            return True
    return False


def _add_follower(trainer: Any) -> Callback | None:
    from shardmill.integrations.lightning import FollowLoader

    if any(isinstance(callback, FollowLoader) for callback in trainer.callbacks):
        return None
    # It goes first, so that its record is up to date when another callback saves a checkpoint.
    trainer.callbacks = [added := FollowLoader(), *trainer.callbacks]
    return added
