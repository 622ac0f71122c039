"""The entry points by which Lightning follows a Loader without being told to.

Every Trainer of any release loads this, from either of Lightning's two packages. So it imports
neither of them by name, and no more of shardmill until a Loader is used.
"""

import sys
import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any

# FollowLoader sets counters of the fit loop. Keep this in step with the `lightning` extra.
_TESTED_RELEASE = "2.6"


def callbacks() -> list[Any]:
    """Returns the callbacks that `lightning` adds to each Trainer."""
    return [_follow_by_default("lightning")]


def pytorch_lightning_callbacks() -> list[Any]:
    """Returns the callbacks that `pytorch_lightning` adds to each Trainer."""
    return [_follow_by_default("pytorch_lightning")]


def _follow_by_default(package: str) -> Any:
    bases = (FollowByDefault, import_module(package).Callback)
    return type("FollowByDefault", bases, {})(package)


class FollowByDefault:
    """The hooks that add FollowLoader to a Trainer that trains on a Loader and has none.

    A release that FollowLoader cannot follow may train, but not resume.
    """

    def __init__(self, package: str) -> None:
        self._package = package

    def __reduce__(self) -> tuple[Any, ...]:
        return _follow_by_default, (self._package,)  # as its class has no name to be imported by

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        can_follow = resumes_a_loader(trainer, checkpoint) and not release_fault(self._package)
        if can_follow and (added := self._add_follower(trainer)):
            added.on_load_checkpoint(trainer, pl_module, checkpoint)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        module = sys.modules.get("shardmill.loading.loader")
        if module is None or not _holds(trainer.train_dataloader, module.Loader):
            return
        if not (fault := release_fault(self._package)):
            if added := self._add_follower(trainer):
                added.on_train_start(trainer, pl_module)
        elif trainer.ckpt_path:
            from shardmill.base.errors import Error

            raise Error(f"Resuming this checkpoint could repeat or lose rows. {fault}")
        else:
            warnings.warn(f"This run's checkpoints will not resume here. {fault}", stacklevel=1)

    def _add_follower(self, trainer: Any) -> Any:
        from shardmill.integrations.lightning_follower import Follower

        if any(isinstance(callback, Follower) for callback in trainer.callbacks):
            return None
        added = import_module(f"shardmill.integrations.{self._package}").FollowLoader()
        # It goes first, so that its record is up to date when another callback saves a checkpoint.
        trainer.callbacks = [added, *trainer.callbacks]
        return added


def release_fault(package: str) -> str | None:
    """Says why FollowLoader cannot follow the installed release of a package, if it cannot."""
    release = import_module(package).__version__
    if release.startswith(f"{_TESTED_RELEASE}."):
        return None
    return (
        f"shardmill keeps a Loader's place under {package} {_TESTED_RELEASE}, and this is "
        f'{release}. Install that release: pip install "{package}=={_TESTED_RELEASE}.*".'
    )


def resumes_a_loader(trainer: Any, checkpoint: dict[str, Any]) -> bool:
    """Whether training goes on from a checkpoint that holds the state of a Loader."""
    loop = checkpoint.get("loops", {}).get("fit_loop", {})
    states = loop.get("state_dict", {}).get("combined_loader", ())
    return trainer.state.fn == "fit" and any(map(is_loader_state, states))


def is_loader_state(state: object) -> bool:
    return isinstance(state, Mapping) and {"format_version", "data", "settings"} <= state.keys()


def _holds(data: object, kind: type) -> bool:
    """Whether a Trainer's training data is, or has among it, a loader of this kind."""
    for wrapped in ("loaders", "loader"):  # as releases before 2.0 hold them
        data = getattr(data, wrapped, data)
    if isinstance(data, Mapping):
        data = list(data.values())
    if isinstance(data, list | tuple):
        return any(_holds(each, kind) for each in data)
    return isinstance(data, kind)
