"""Raw files to shuffled, verified, versioned shards, streamed to PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.base.errors import Error

if TYPE_CHECKING:
    from shardmill.loading.batches.language_model import causal_lm
    from shardmill.loading.batches.masks import packed_sequence, sdpa_mask, transformer_masks
    from shardmill.loading.batches.output import Padding
    from shardmill.loading.batches.segments import iter_segments
    from shardmill.loading.loader import Loader
    from shardmill.loading.planning.mix import Mix
    from shardmill.loading.workers.decoders import Audio, Image
    from shardmill.revisions.dataset import Dataset
    from shardmill.scaffold.one_call import build

__all__ = [
    "Audio",
    "Dataset",
    "Error",
    "Image",
    "Loader",
    "Mix",
    "Padding",
    "build",
    "causal_lm",
    "iter_segments",
    "packed_sequence",
    "sdpa_mask",
    "transformer_masks",
]

# Imported on first use, so that `import shardmill` loads neither Arrow nor torch.
_HOMES = {
    "Audio": "shardmill.loading.workers.decoders",
    "Image": "shardmill.loading.workers.decoders",
    "build": "shardmill.scaffold.one_call",
    "causal_lm": "shardmill.loading.batches.language_model",
    "iter_segments": "shardmill.loading.batches.segments",
    "packed_sequence": "shardmill.loading.batches.masks",
    "sdpa_mask": "shardmill.loading.batches.masks",
    "transformer_masks": "shardmill.loading.batches.masks",
    "Dataset": "shardmill.revisions.dataset",
    "Loader": "shardmill.loading.loader",
    "Mix": "shardmill.loading.planning.mix",
    "Padding": "shardmill.loading.batches.output",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
