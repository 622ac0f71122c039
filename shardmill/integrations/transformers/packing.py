"""Finding out, by trying, whether a model keeps the rows of a packed batch apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from shardmill.base.errors import Error
from shardmill.loading.batches.language_model import causal_lm

_ROW = 4  # the tokens in each row of the trial
_LEAST_TOLERANCE = 1e-5


@dataclass(frozen=True)
class PackingTrial:
    """A trial of `model`, which is run by calling `forward` and computes in `dtype`."""

    model: Any
    forward: Callable[..., Any]
    device: torch.device
    dtype: torch.dtype

    def require_rows_apart(self, packed_rows: int) -> None:
        """Refuses a model whose result for a row depends on its neighbours in such a batch."""
        modes = {module: module.training for module in self.model.modules()}
        self.model.eval()
        try:
            fault = self._fault(min(packed_rows, 2))
            # The kernels of some state-space layers take the rows' bounds only in a batch of one.
            works_alone = fault and packed_rows > 1 and not self._fault(1)
        finally:
            for module, is_training in modes.items():
                module.training = is_training
        if not fault:
            return
        if works_alone:
            remedy = "It takes one packed row at a time: use batch_size=1, with a larger pack"
        else:
            remedy = "Leave out pack and cut, and use max_tokens, which pads little"
        raise Error(f"{type(self.model).__name__} {fault}. {remedy}.")

    def _fault(self, packed_rows: int) -> str | None:
        """Says what goes wrong when the rows on the two sides of a row change places.

        The row keeps its place and the batch its tokens, so no kernel has cause to round otherwise.
        """
        try:
            first, again, swapped = (
                self._middle_logits(order, packed_rows)
                for order in ([0, 1, 2], [0, 1, 2], [2, 1, 0])
            )
        except (TypeError, ValueError, RuntimeError, AssertionError) as error:
            return f"fails on a packed batch ({type(error).__name__}: {error})"
        rounding = max(torch.finfo(self.dtype).eps, _LEAST_TOLERANCE) * first.abs().max()
        noise = (first - again).abs().max()
        if (first - swapped).abs().max() > rounding + 4 * noise:
            return "does not keep packed rows apart, so with pack each would see those before it"
        return None

    @torch.no_grad()
    def _middle_logits(self, order: list[int], packed_rows: int) -> Tensor:
        # The ids are spread out, as those at either end are often special or unused.
        size = self.model.config.get_text_config().vocab_size
        rows = torch.linspace(size // 8, size // 2, 3 * _ROW).long().view(3, _ROW)
        ids = rows[order].flatten().repeat(packed_rows, 1)
        segments = torch.arange(1, 4).repeat_interleave(_ROW).repeat(packed_rows, 1)
        batch = {"ids": ids, "ids_mask": segments > 0, "ids_segment_ids": segments}
        inputs = causal_lm(batch, "ids")
        del inputs["labels"]
        outputs = self.forward(**send_to_device(inputs, self.device))
        logits = outputs["logits"] if isinstance(outputs, Mapping) else outputs[0]
        # Some models give minus infinity for the tokens that they never write.
        return logits[:, _ROW : 2 * _ROW].float().nan_to_num(neginf=0)
