"""Keeping the mask of a transform's sequence in a batch whose lengths happen to agree."""

from collections.abc import Iterator
from typing import Any

import torch

from shardmill.loading.batches.collate import Collate

# Before the first batch is handed out, so much is looked at to tell sequences from fixed shapes.
_ROWS_SEEN, _BATCHES_SEEN = 32, 4


class SteadyMasks:
    """A filter that gives a transform's sequence its mask in every batch.

    A key whose length was ever seen to vary is a sequence from then on.
    """

    def __init__(self, collate: Collate) -> None:
        self._collate = collate
        self._lengths: dict[str, set[int]] = {}
        self._rows = self._batches = 0

    def __call__(self, batches: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        held: list[dict[str, Any]] = []
        try:
            for batch in batches:
                held.append(batch)
                if not self._is_in_doubt(batch):
                    yield from self._release(held)
        except Exception:
            yield from self._release(held)  # an error waits until its batch is due
            raise
        yield from self._release(held)

    def _is_in_doubt(self, batch: dict[str, Any]) -> bool:
        for key, values in batch.items():
            if torch.is_tensor(values) and values.ndim > 1 and not key.endswith("_mask"):
                lengths = self._lengths.setdefault(key, set())
                if len(lengths) < 2:
                    lengths |= {-1, 0} if f"{key}_mask" in batch else {values.shape[1]}
        self._rows += len(next(iter(batch.values()), ()))
        self._batches += 1
        is_early = self._rows < _ROWS_SEEN or self._batches < _BATCHES_SEEN
        return is_early and any(len(lengths) < 2 for lengths in self._lengths.values())

    def _release(self, held: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        while held:
            batch = held.pop(0)
            for key, lengths in self._lengths.items():
                if len(lengths) > 1 and len(batch.get(key, ())) and f"{key}_mask" not in batch:
                    batch |= _masked(self._collate, key, batch[key])
            yield batch


class MasksOnDemand(dict[str, Any]):
    """A batch that makes a missing mask when it is asked for.

    `batch_transform` gets this after `transform`, as it runs too early to know other batches.
    """

    def __missing__(self, wanted: str) -> Any:
        key, _, part = str(wanted).rpartition("_")
        if part not in ("mask", "length") or getattr(self.get(key), "ndim", 0) < 2:
            raise KeyError(wanted)
        # The values may be in use already, so they keep their width.
        self[f"{key}_mask"] = mask = torch.ones(self[key].shape[:2], dtype=torch.bool)
        self[f"{key}_length"] = mask.sum(dim=1)
        return self[wanted]


def _masked(collate: Collate, key: str, values: torch.Tensor) -> dict[str, torch.Tensor]:
    padded = {k: torch.from_numpy(v) for k, v in collate.pad(key, list(values.numpy())).items()}
    return {k: v.pin_memory() for k, v in padded.items()} if values.is_pinned() else padded
