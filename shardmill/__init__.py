"""Raw files to shuffled, verified, versioned shards, streamed to PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.base.errors import Error

if TYPE_CHECKING:  # for editors and type checkers
    from shardmill.loading.batches.language_model import causal_lm as causal_lm
    from shardmill.loading.batches.masks import packed_sequence as packed_sequence
    from shardmill.loading.batches.masks import sdpa_mask as sdpa_mask
    from shardmill.loading.batches.masks import transformer_masks as transformer_masks
    from shardmill.loading.batches.output import Padding as Padding
    from shardmill.loading.batches.segments import iter_segments as iter_segments
    from shardmill.loading.decoders.audio import Audio as Audio
    from shardmill.loading.decoders.image import Image as Image
    from shardmill.loading.loader import Loader as Loader
    from shardmill.loading.planning.mix import Mix as Mix
    from shardmill.revisions.dataset import Dataset as Dataset
    from shardmill.scaffold.one_call import build as build

# Imported on first use, so that `import shardmill` loads neither Arrow nor torch.
_HOMES = {
    "Audio": "shardmill.loading.decoders.audio",
    "Image": "shardmill.loading.decoders.image",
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
__all__ = ["Error", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
