"""Raw files to shuffled, verified, versioned shards, streamed to PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.errors import Error

if TYPE_CHECKING:
    from shardmill.loading.loader import Loader
    from shardmill.loading.masks import packed_sequence, sdpa_mask, transformer_masks
    from shardmill.loading.media import Audio, Image
    from shardmill.loading.mix import Mix
    from shardmill.loading.output import Padding
    from shardmill.loading.segments import iter_segments
    from shardmill.revisions.dataset import Dataset

__all__ = [
    "Audio",
    "Dataset",
    "Error",
    "Image",
    "Loader",
    "Mix",
    "Padding",
    "iter_segments",
    "packed_sequence",
    "sdpa_mask",
    "transformer_masks",
]

# Imported on first use, so that `import shardmill` loads neither Arrow nor torch.
_HOMES = {
    "Audio": "shardmill.loading.media",
    "Image": "shardmill.loading.media",
    "iter_segments": "shardmill.loading.segments",
    "packed_sequence": "shardmill.loading.masks",
    "sdpa_mask": "shardmill.loading.masks",
    "transformer_masks": "shardmill.loading.masks",
    "Dataset": "shardmill.revisions.dataset",
    "Loader": "shardmill.loading.loader",
    "Mix": "shardmill.loading.mix",
    "Padding": "shardmill.loading.output",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
