"""Writing a workload in each peer's own format. A job has `raw` and `out`, both folders."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from types import SimpleNamespace as Job

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SHARD_BYTES = 64_000_000


def import_mosaic() -> ModuleType:
    """Mosaic Streaming without its ready-made vision and text data sets and its DataLoader.

    Those import torchvision, which fails beside a CPU build of torch, and transformers. The
    writer and StreamingDataset use none of them, and run unchanged.
    """
    for name in ("vision", "text", "multimodal", "base.dataloader"):
        sys.modules[f"streaming.{name}"] = ModuleType(name)
    sys.modules["streaming.base.dataloader"].StreamingDataLoader = None
    import streaming

    return streaming


def columns_of(raw: str) -> dict[str, np.ndarray | list]:
    """Numbers and tensors as arrays; sequences as lists of arrays; bytes as lists."""
    table, columns = pq.read_table(raw), {}
    for name in table.column_names:
        column = table[name].combine_chunks()
        if pa.types.is_fixed_size_list(column.type):
            columns[name] = column.flatten().to_numpy().reshape(len(column), -1).copy()
        elif pa.types.is_primitive(column.type):
            columns[name] = column.to_numpy().copy()
        else:
            columns[name] = list(column.to_numpy(zero_copy_only=False))
    return columns


def litdata(job: Job) -> dict:
    from litdata.streaming import Cache

    cache = Cache(job.out, chunk_bytes=SHARD_BYTES)
    for position, row in enumerate(_rows(job.raw)):
        cache[position] = row
    cache.done()
    cache.merge()
    return {}


def litdata_tokens(job: Job) -> dict:
    from litdata.streaming import Cache, TokensLoader

    cache = Cache(job.out, chunk_bytes=SHARD_BYTES, item_loader=TokensLoader())
    for position, ids in enumerate(columns_of(job.raw)["ids"]):
        cache[position] = ids
    cache.done()
    cache.merge()
    return {}


def mosaic(job: Job) -> dict:
    def encoding(name: str, value: object) -> str:
        if not isinstance(value, np.ndarray):
            return "int" if isinstance(value, int) else "float32"
        return f"ndarray:{value.dtype}" + ("" if name == "ids" else f":{len(value)}")

    columns = {name: encoding(name, value) for name, value in next(_rows(job.raw)).items()}
    with import_mosaic().MDSWriter(out=job.out, columns=columns, size_limit=SHARD_BYTES) as writer:
        for row in _rows(job.raw):
            writer.write(row)
    return {}


def webdataset(job: Job) -> dict:
    """A pickle a row: WebDataset's cost is per member, so one beats a member a column."""
    import webdataset as wds

    with wds.ShardWriter(f"{job.out}/%05d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for position, row in enumerate(_rows(job.raw)):
            writer.write({"__key__": str(position), "pyd": row})
    return {}


def hugging_face(job: Job) -> dict:
    from datasets import Dataset

    Dataset(pq.read_table(job.raw).combine_chunks()).save_to_disk(job.out)
    return {}


def image_files(job: Job) -> dict:
    for row in _rows(job.raw):
        (Path(job.out) / f"{row['label']}.jpg").write_bytes(row["image"])
    return {}


def _rows(raw: str) -> Iterator[dict]:
    columns = columns_of(raw)
    for values in zip(*columns.values(), strict=True):
        plain = (value.item() if isinstance(value, np.generic) else value for value in values)
        yield dict(zip(columns, plain, strict=True))
