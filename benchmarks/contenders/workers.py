"""Loading through worker processes. Workers are started before the clock, and persist."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace as Job

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks import tally
from benchmarks.clocks import CORES, Epoch, whole_epochs_rate
from benchmarks.contenders.peer_loaders import BATCH_SIZE

SIDE = 224


def shardmill_jpeg(job: Job) -> dict:
    from shardmill import Dataset, Image, Loader

    def epochs(workers: int) -> Epoch:
        settings = {"decode": {"image": Image(SIDE)}, "num_workers": workers}
        return Loader(Dataset(job.project), batch_size=BATCH_SIZE, **settings).__iter__

    return _at_best_count(epochs)


def files_jpeg(job: Job) -> dict:
    paths = sorted(Path(job.folder).iterdir())

    class Files(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> dict:
            return _decode({"image": paths[index].read_bytes(), "label": int(paths[index].stem)})

    def epochs(workers: int) -> Epoch:
        settings = {"num_workers": workers, "persistent_workers": workers > 0}
        return partial(_as_floats, DataLoader(Files(), BATCH_SIZE, shuffle=True, **settings))

    return _at_best_count(epochs)


def litdata_jpeg(job: Job) -> dict:
    from litdata import StreamingDataLoader, StreamingDataset

    def epochs(workers: int) -> Epoch:
        rows = StreamingDataset(job.folder, shuffle=True, transform=_decode)
        settings = {"num_workers": workers, "persistent_workers": workers > 0}
        return partial(_as_floats, StreamingDataLoader(rows, batch_size=BATCH_SIZE, **settings))

    return _at_best_count(epochs)


def _at_best_count(epochs: Callable[[int], Epoch]) -> dict:
    rates = {}
    for count in range(CORES + 1):
        epoch = epochs(count)
        rows = tally.of_batches(map(_labels, epoch()))  # also starts the workers
        rates[count] = whole_epochs_rate(epoch)
    best = max(rates, key=lambda count: rates[count]["rows_s"])
    return {**rates[best], "workers": best, "rows": rows}


def _labels(batch: dict) -> dict:
    images = batch["image"]
    if images.shape[1:] != (3, SIDE, SIDE) or images.dtype != torch.float32:
        raise SystemExit(f"its images are {images.dtype} {list(images.shape)}")
    return {"label": batch["label"]}


def _decode(row: dict) -> dict:
    """The same Pillow calls as shardmill makes. Pixels cross between processes as uint8."""
    from PIL import Image

    image = Image.open(io.BytesIO(row["image"]))
    image.draft("RGB", (SIDE, SIDE))
    pixels = np.array(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return {"image": torch.from_numpy(pixels).permute(2, 0, 1), "label": row["label"]}


def _as_floats(loader: DataLoader) -> Iterator[dict]:
    for batch in loader:
        yield {"image": batch["image"].float().mul_(1 / 255), "label": batch["label"]}
