"""A Loader in the form that Trainer expects of a DataLoader."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState

from shardmill.base.errors import Error
from shardmill.loading.batches.language_model import IGNORED, causal_lm, token_columns
from shardmill.loading.loader import Loader


class StandIn(dict[str, Any]):
    """Inputs for a rank whose rows have run out. The other ranks need it to take the step too."""


class ModelInputs(DataLoaderStateMixin):
    """A Loader's batches as a model's arguments, for Trainer to iterate over.

    Every pass starts at the start of the epoch that was set, less `skipped` steps.
    """

    def __init__(self, loader: Loader, model: Any, skipped: int = 0) -> None:
        self.loader, self._model, self._skipped = loader, model, skipped
        self.dataset = range(len(loader._selection.mix))  # Trainer asks only for its length
        self.gradient_state = GradientState()
        self.has_rows = True
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.loader._progress.seek(epoch, self._skipped, self.loader.world_size)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        steps = self.loader._progress.steps(self.loader.world_size)
        places = enumerate(steps.places(self.loader.rank), start=1)
        self.begin()
        try:
            for batch, (step, place) in zip(self.loader, places, strict=True):
                self.has_rows = place.batch < steps.plan.batches
                self.end_of_dataloader = step == len(steps)
                inputs = self._arguments(batch)
                yield inputs if self.has_rows else StandIn(map(_with_a_row, inputs.items()))
        finally:
            self.end()

    def _arguments(self, batch: object) -> Mapping[str, Any]:
        if not isinstance(batch, Mapping):
            raise Error(f"batch_transform returned {type(batch).__name__}. Trainer needs a dict.")
        columns = token_columns(batch)
        if len(columns) == 1 and "labels" not in batch and _is_causal(self._model):
            return causal_lm(batch, columns[0])
        if (main := getattr(self._model, "main_input_name", None)) and main not in batch:
            raise Error(
                f"The model takes {main!r}, and a batch has {', '.join(batch)}. Give the Loader a "
                "batch_transform that returns the model's arguments, such as "
                "functools.partial(shardmill.causal_lm, column=...)."
            )
        return batch


def _is_causal(model: Any) -> bool:
    can_generate = getattr(model, "can_generate", None)
    return bool(can_generate and can_generate() and not model.config.is_encoder_decoder)


def _with_a_row(entry: tuple[str, Any]) -> tuple[str, Any]:
    key, values = entry
    if not torch.is_tensor(values) or values.shape[:1] != (0,):
        return entry
    is_class = key == "labels" and not values.is_floating_point()
    fill = IGNORED if is_class else int(key.endswith("mask"))
    return key, values.new_full((1, *values.shape[1:]), fill)
