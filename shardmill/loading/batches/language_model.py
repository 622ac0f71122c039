"""A batch as the arguments of a causal language model of transformers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from shardmill.base.errors import Error, suggest

IGNORED = -100


def causal_lm(batch: Mapping[str, Any], column: str) -> dict[str, Any]:
    """Arguments for `model(**...)`, from a padded, packed or cut batch's token `column`.

    Rows cannot attend to each other. No label is set on padding, on a row's first token, or
    where `<column>_loss` is false. A batch with no rows becomes one row without labels.
    """
    if f"{column}_mask" not in batch:
        known = token_columns(batch)
        raise Error(f"causal_lm: the batch has no sequence {column!r}. {suggest(column, known)}")
    ids, real = batch[column], batch[f"{column}_mask"]
    if ids.ndim != 2 or ids.is_floating_point():
        raise Error(f"causal_lm: {column!r} holds no token ids. Give the column a tokenizer.")
    segments = batch.get(f"{column}_segment_ids", real)
    wanted = real & batch.get(f"{column}_loss", real).bool()
    if not len(ids):
        ids, segments = ids.new_zeros(1, ids.shape[1]), segments.new_ones(1, ids.shape[1])
        real, wanted = segments.bool(), ~segments.bool()

    # Padding counts as one more row, so that nothing depends on where it lies.
    is_first = torch.ones_like(real)
    is_first[:, 1:] = segments[:, 1:] != segments[:, :-1]
    places = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    inputs: dict[str, Any] = {
        "input_ids": ids.long().masked_fill(~real, 0),
        "labels": ids.long().masked_fill(is_first | ~wanted, IGNORED),
        "position_ids": places - (places * is_first).cummax(dim=1).values,
        "use_cache": False,
    }
    if f"{column}_segment_ids" not in batch:
        return inputs | {"attention_mask": real.long()}
    return inputs | _boundaries(is_first)


def token_columns(batch: Mapping[str, Any]) -> list[str]:
    """The padded sequences, which are none once a transform has made a model's arguments."""
    return [key for key in batch if f"{key}_mask" in batch and f"{key}_length" in batch]


def _boundaries(is_first: Tensor) -> dict[str, Any]:
    """What flash attention and state-space layers take.

    The other kinds of attention find the rows from their positions, but only if they are given
    neither an attention mask nor a cache.
    """
    flat = is_first.flatten()
    bounds = torch.cat([flat, flat.new_ones(1)]).nonzero()[:, 0].int()
    longest = int(bounds.diff().max())
    return {
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        "seq_idx": (is_first.cumsum(dim=1) - 1).int(),
    }
