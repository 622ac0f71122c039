"""A batch's mask in the forms that PyTorch's attention and recurrent layers take."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from shardmill.base.errors import Error


def sdpa_mask(mask: Tensor, *, causal: bool = False, segments: Tensor | None = None) -> Tensor:
    """The `attn_mask` of `scaled_dot_product_attention`: true where a query may see a key.

    The shape is `[B, 1, 1, T]`, or `[B, 1, T, T]` with `causal` or the `segments` of packed
    rows. Real tokens never see padding, and every query sees something, so none gives NaN.
    """
    check_mask(mask)
    if not causal and segments is None:
        return _with_a_key_in_each_row(mask)[:, None, None, :]
    width = mask.shape[1]
    allowed = mask[:, None, :] & mask[:, :, None]
    if causal:
        allowed = allowed.tril()
    if segments is not None:
        if segments.shape != mask.shape:
            raise Error(
                f"segments has shape {list(segments.shape)} and the mask {list(mask.shape)}. "
                "Pass the segment ids and the mask of one packed column."
            )
        allowed &= segments[:, :, None] == segments[:, None, :]
    return (allowed | torch.eye(width, dtype=torch.bool, device=mask.device))[:, None]


def transformer_masks(
    mask: Tensor, *, causal: bool = False, segments: Tensor | None = None, heads: int | None = None
) -> tuple[Tensor | None, Tensor | None]:
    """The attention mask and the key padding mask of `nn.Transformer`: true where blocked.

    Packed rows, and causal attention with padding on the left, need a mask for each row, which
    PyTorch wants repeated for each of the model's `heads`.
    """
    check_mask(mask)
    keys = _with_a_key_in_each_row(mask)
    if segments is None and not causal:
        return None, ~keys
    if segments is None and keys[:, :1].all():
        width = mask.shape[1]
        return torch.ones(width, width, dtype=torch.bool, device=mask.device).triu(1), ~keys
    if heads is None:
        raise Error(
            "Packed rows, and causal attention with padding on the left, need a mask for each "
            "attention head. Pass heads=, the model's nhead."
        )
    blocked = ~sdpa_mask(mask, causal=causal, segments=segments)[:, 0]
    return blocked.repeat_interleave(heads, dim=0), None


def packed_sequence(values: Tensor, mask: Tensor) -> PackedSequence:
    """`values`, of shape `[B, T, ...]`, for an RNN. Its outputs keep the batch's row order."""
    values = padded_on_the_right(values, mask)
    lengths = mask.sum(dim=1).cpu()
    if not len(lengths) or not lengths.all():
        raise Error(
            "A PackedSequence cannot hold an empty row or batch. Select the rows where "
            "mask.any(dim=1) is true, and skip a batch that has none."
        )
    return pack_padded_sequence(values, lengths, batch_first=True, enforce_sorted=False)


def padded_on_the_right(values: Tensor, mask: Tensor) -> Tensor:
    check_mask(mask)
    if values.shape[:2] != mask.shape:
        raise Error(
            f"The values have shape {list(values.shape)} and the mask {list(mask.shape)}. "
            "Pass a sequence column, or its embedding, with that column's mask."
        )
    if not (mask[:, 1:] & ~mask[:, :-1]).any():
        return values
    real_first = torch.argsort(~mask, dim=1, stable=True)
    return values[torch.arange(len(values), device=values.device)[:, None], real_first]


def check_mask(mask: Tensor) -> None:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.ndim != 2:
        found = f"{mask.dtype} {list(mask.shape)}" if isinstance(mask, Tensor) else type(mask)
        raise Error(
            f"Expected a bool mask of shape [B, T], found {found}. Pass a column's mask, such as "
            'batch["text_mask"].'
        )


def _with_a_key_in_each_row(mask: Tensor) -> Tensor:
    return mask | ~mask.any(dim=1, keepdim=True)
