"""The peers' loaders: shuffled batches of 64 as tensors, in the calling process.

Each is a function from a folder in the peer's format to a function that starts an epoch. All
collate with NumPy, which is several times as fast as PyTorch's default collation.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace as Job
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import tally
from benchmarks.clocks import Epoch, measured, one_epoch, running_rate, whole_epochs_rate
from benchmarks.contenders.formats import columns_of, import_mosaic

BATCH_SIZE = 64


def load(job: Job) -> dict:
    """Rows/s of `job.loader` on each of `job.folders`, by workload."""
    rows = {}
    with measured() as figures:
        for workload, folder in job.folders.items():
            epoch = LOADERS[job.loader](folder)
            figures |= running_rate(epoch, workload)
            if job.check:
                rows[workload] = tally.of_batches(epoch())
    return {**figures, "rows": rows}


def stream_litdata(job: Job) -> dict:
    """One epoch from S3, into an empty cache."""
    os.environ["AWS_ENDPOINT_URL"] = job.endpoint
    from litdata import StreamingDataset
    from litdata.streaming import downloader

    # Its fast client expects TLS, which the loopback server lacks, and it has no setting for that.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def epoch() -> Iterator[dict]:
        options = {"storage_options": {"endpoint_url": job.endpoint}, "max_pre_download": 8}
        return batched(StreamingDataset(job.url, f"{job.scratch}/cache", shuffle=True, **options))

    return {**one_epoch(epoch), "rows": tally.of_batches(epoch()) if job.check else None}


def load_token_blocks(job: Job) -> dict:
    from litdata import StreamingDataset
    from litdata.streaming import TokensLoader

    blocks = StreamingDataset(job.folder, item_loader=TokensLoader(job.pack), shuffle=True)

    def epoch() -> Iterator[dict]:
        coming = (block for block in blocks)
        while taken := list(islice(coming, job.batch_size)):
            yield {"ids": torch.from_numpy(np.array(taken, np.int64))}

    rate = whole_epochs_rate(epoch, "tokens_s", lambda batch: batch["ids"].numel())
    return {**rate, "dropped": 100 * (1 - len(blocks) * job.pack / job.tokens)}


def pad(sequences: list[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    padded = np.zeros((len(sequences), lengths.max()), sequences[0].dtype)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    mask = np.arange(padded.shape[1], dtype=np.int32) < lengths.astype(np.int32)[:, None]
    return torch.from_numpy(padded), torch.from_numpy(mask)


def collate(rows: list[dict]) -> dict:
    batch = {}
    for name in rows[0]:
        values = [row[name] for row in rows]
        if name == "ids":
            batch["ids"], batch["ids_mask"] = pad(values)
        else:
            batch[name] = torch.from_numpy(np.array(values))
    return batch


def batched(rows: Iterable[dict]) -> Iterator[dict]:
    # Not islice on the data set itself: a second iter() starts LitData's epoch again.
    rows = (row for row in rows)
    while taken := list(islice(rows, BATCH_SIZE)):
        yield collate(taken)


def litdata(folder: str) -> Epoch:
    from litdata import StreamingDataset

    rows = StreamingDataset(folder, shuffle=True)
    return lambda: batched(rows)


def mosaic(folder: str) -> Epoch:
    rows = import_mosaic().StreamingDataset(local=folder, shuffle=True, batch_size=BATCH_SIZE)
    return lambda: batched(rows)


def webdataset(folder: str) -> Epoch:
    import pickle

    import webdataset as wds

    shards = sorted(map(str, Path(folder).glob("*.tar")))
    rows = wds.WebDataset(shards, shardshuffle=100).shuffle(1000)
    return lambda: batched(pickle.loads(row["pyd"]) for row in rows)


def hugging_face(folder: str) -> Epoch:
    from datasets import load_from_disk

    return _arrow_epoch(load_from_disk(folder))


def _arrow_epoch(dataset: Any) -> Epoch:
    """Shuffled shards and a buffer, as Arrow: several times as fast as an exact shuffle."""
    rows, seeds = dataset.with_format(None).to_iterable_dataset(16).with_format("arrow"), count()

    def tensors(table: pa.Table) -> dict:
        batch = {}
        for name in table.column_names:
            column = table[name].combine_chunks()
            if name == "ids":
                batch["ids"], batch["ids_mask"] = pad(column.to_numpy(zero_copy_only=False))
            elif pa.types.is_primitive(column.type):
                batch[name] = torch.from_numpy(column.to_numpy())
            else:
                batch[name] = torch.from_numpy(column.flatten().to_numpy().reshape(len(column), -1))
        return batch

    return lambda: map(tensors, rows.shuffle(next(seeds), buffer_size=30_000).iter(BATCH_SIZE))


def pytorch(raw: str) -> Epoch:
    """DataLoader(TensorDataset) as it is usually written; for sequences, over a list."""
    columns = columns_of(raw)
    if "ids" in columns:
        rows = [{"ids": ids, "label": y} for ids, y in zip(*columns.values(), strict=True)]
        return DataLoader(rows, BATCH_SIZE, shuffle=True, collate_fn=collate).__iter__
    tensors = TensorDataset(*map(torch.from_numpy, columns.values()))
    loader = DataLoader(tensors, BATCH_SIZE, shuffle=True)
    return lambda: (dict(zip(columns, batch, strict=True)) for batch in loader)


def pytorch_indexed(raw: str) -> Epoch:
    """No DataLoader: tensors in memory, indexed by slices of a permutation."""
    tensors = {name: torch.from_numpy(column) for name, column in columns_of(raw).items()}
    return lambda: (
        {name: tensor.index_select(0, chosen) for name, tensor in tensors.items()}
        for chosen in torch.randperm(len(tensors["label"])).split(BATCH_SIZE)
    )


LOADERS = {
    "pytorch": pytorch,
    "pytorch-indexed": pytorch_indexed,
    "litdata": litdata,
    "mosaic": mosaic,
    "webdataset": webdataset,
    "datasets": hugging_face,
}
