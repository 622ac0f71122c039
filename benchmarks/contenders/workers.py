"""Loading through worker processes. Workers are started before the clock, and persist."""

import io
import math
import random
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace as Job

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks import tally
from benchmarks.clocks import CORES, Epoch, whole_epochs_rate
from benchmarks.contenders.peer_loaders import BATCH_SIZE

SIDE = 224
SCALE = (0.08, 1)


def shardmill_jpeg(job: Job) -> dict:
    from shardmill import Dataset, Image, Loader

    def epochs(workers: int) -> Epoch:
        image = Image(SIDE, crop="random", scale=SCALE, flip=True, dtype="uint8")
        settings = {"decode": {"image": image}, "num_workers": workers}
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
        return DataLoader(Files(), BATCH_SIZE, shuffle=True, **settings).__iter__

    return _at_best_count(epochs)


def litdata_jpeg(job: Job) -> dict:
    from litdata import StreamingDataLoader, StreamingDataset

    def epochs(workers: int) -> Epoch:
        rows = StreamingDataset(job.folder, shuffle=True, transform=_decode)
        settings = {"num_workers": workers, "persistent_workers": workers > 0}
        return StreamingDataLoader(rows, batch_size=BATCH_SIZE, **settings).__iter__

    return _at_best_count(epochs)


def _at_best_count(epochs: Callable[[int], Epoch]) -> dict:
    rates = {}
    for count in (0, CORES):
        epoch = epochs(count)
        if count:
            rows = tally.of_batches(map(_labels, epoch()))  # also starts the workers
        else:
            next(iter(epoch()))  # imports the decoder
        rates[count] = whole_epochs_rate(epoch)
    best = max(rates, key=lambda count: rates[count]["rows_s"])
    thriftiest = max(rate["rows_s_cpu"] for rate in rates.values())
    return {**rates[best], "rows_s_cpu": thriftiest, "workers": best, "rows": rows}


def _labels(batch: dict) -> dict:
    images = batch["image"]
    if images.shape[1:] != (3, SIDE, SIDE) or images.dtype != torch.uint8:
        raise SystemExit(f"its images are {images.dtype} {list(images.shape)}")
    return {"label": batch["label"]}


def _decode(row: dict) -> dict:
    """The usual random resized crop and flip in Pillow, as torchvision's transforms make them."""
    from PIL import Image

    image = Image.open(io.BytesIO(row["image"])).convert("RGB")
    image = image.crop(_random_box(*image.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return {"image": torch.from_numpy(np.array(image)).permute(2, 0, 1), "label": row["label"]}


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    while True:
        area = width * height * random.uniform(*SCALE)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if wide <= width and high <= height:
            left, top = random.randint(0, width - wide), random.randint(0, height - high)
            return left, top, left + wide, top + high
