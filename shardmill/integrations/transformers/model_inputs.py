"""A Loader in the form that Trainer expects of a DataLoader."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from transformers import PreTrainedConfig

from shardmill.base.errors import Error
from shardmill.loading.batches.language_model import IGNORED, causal_lm, token_columns
from shardmill.loading.loader import Loader


class StandIn(dict[str, Any]):
    """Inputs for a rank whose rows have run out. The other ranks need it to take the step too."""


class ModelInputs(DataLoaderStateMixin):
    """A Loader's batches as a model's arguments, for Trainer to iterate over.

    Before a packed batch is handed out, `check_packing` is given the number of packed rows that a
    batch can have.
    """

    def __init__(self, loader: Loader, model: Any, check_packing: Callable[[int], None]) -> None:
        self.loader, self._model = loader, model
        self._check_packing = check_packing
        self.dataset = range(len(loader._selection.mix))  # Trainer asks only for its length
        self.gradient_state = GradientState()
        self.has_rows = True

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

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
                if steps.plan.batching.pack and "cu_seq_lens_q" in inputs:
                    self._check_packing(steps.plan.batching.packed_rows)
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
        return _with_pad_id_of(self._model, batch)


def _with_pad_id_of(model: Any, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Pads as the model expects, since a decoder's classifier finds a row's end by its pad id."""
    if not isinstance(config := getattr(model, "config", None), PreTrainedConfig):
        return inputs
    pad_id = getattr(config.get_text_config(), "pad_token_id", None)
    ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    is_padded = torch.is_tensor(ids) and torch.is_tensor(mask) and ids.shape == mask.shape
    if pad_id is None or pad_id < 0 or not is_padded or _is_causal(model):
        return inputs
    return {**inputs, "input_ids": inputs["input_ids"].masked_fill(mask == 0, pad_id)}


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
