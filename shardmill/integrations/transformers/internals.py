"""The parts of transformers' Trainer that shardmill's relies on, and that a release may change."""

import inspect

import transformers

from shardmill.base.errors import Error

# Each of these methods is overridden, and uses the arguments that are named.
_METHODS = {
    "_inner_training_loop": {"resume_from_checkpoint"},
    "_init_training_state": set(),
    "_run_epoch": {"epoch", "steps_in_epoch", "num_update_steps_per_epoch"},
    "set_initial_training_values": {"args", "dataloader"},
    "get_resumed_dataloader": {"dataloader"},
    "evaluation_loop": {"dataloader", "metric_key_prefix"},
}


def require_internals(trainer: transformers.Trainer) -> None:
    """Refuses a release in which an override would silently go unused."""
    for name, arguments in _METHODS.items():
        if (method := getattr(transformers.Trainer, name, None)) is None:
            raise unknown_release(f"has no {name}")
        if missing := arguments - inspect.signature(method).parameters.keys():
            raise unknown_release(f"has no argument {min(missing)} of {name}")
    if not hasattr(trainer, "gather_function"):
        raise unknown_release("has no gather_function")


def unknown_release(fact: str) -> Error:
    return Error(
        f"The Trainer of transformers {transformers.__version__} {fact}, so rows could be repeated "
        'or lost. Upgrade shardmill, or run: pip install "transformers==5.27.*".'
    )
