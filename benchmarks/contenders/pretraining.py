"""JSON Lines through a filter and a tokenizer to one epoch of shuffled blocks.

A job has `raw`, a folder, and `tokenizer`, a tokenizer.json. The tally is the number of tokens
and the sum of their ids.
"""

import shutil
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from types import SimpleNamespace as Job
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.clocks import measured
from benchmarks.contenders import web_filter

EOS = "<|endoftext|>"
BLOCK = 1024
_BLOCKS_A_BATCH = 64
_TEXTS_A_CALL = 1000


def build(job: Job) -> dict:
    """All four stages. The peak is that of the build and its processes."""
    figures = _build(job)
    return figures | {"rows": _epoch(job)["rows"]} if job.check else figures


def ours(job: Job) -> dict:
    """All four stages, then the epoch."""
    return _in_all(_build(job), _epoch(job))


def _build(job: Job) -> dict:
    import yaml

    from shardmill.params.parser import load_params
    from shardmill.pipeline.steps import run_stage
    from shardmill.project import STAGES, Project

    project = Project(Path(job.scratch))
    shutil.copy(web_filter.__file__, project.root)
    shutil.copy(job.tokenizer, project.root)
    (project / "params.yaml").write_text(yaml.safe_dump(job.params))
    with measured(with_children=True) as figures:
        for stage in STAGES:
            run_stage(stage, project, load_params(project))
    return figures


def _epoch(job: Job) -> dict:
    from shardmill import Dataset, Loader  # torch is imported off the clock

    tokens = total = 0
    with measured() as figures:
        data = Dataset(job.scratch)
        for batch in Loader(data, batch_size=_BLOCKS_A_BATCH, pack=BLOCK, cut=True):
            # torch would sum on a pool of threads, which spin between batches.
            tokens += int(np.count_nonzero(batch["text_mask"].numpy()))
            total += int(batch["text"].numpy().sum())
    return figures | {"rows": [tokens, total]}


def _in_all(prepared: dict, epoch: dict) -> dict:
    times = {name: prepared[name] + epoch[name] for name in ("seconds", "cpu")}
    return prepared | times | {"epoch": epoch["seconds"], "rows": epoch["rows"]}


def hugging_face(job: Job) -> dict:
    """`filter`, `map`, the grouping of transformers' own examples but with no loss, `shuffle`."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(job.tokenizer)
    eos = tokenizer.token_to_id(EOS)

    def tokenize(rows: dict) -> dict:
        return {"ids": [[*text.ids, eos] for text in tokenizer.encode_batch_fast(rows["text"])]}

    def group(rows: dict) -> dict:
        ids = list(chain.from_iterable(rows["ids"]))
        return {"ids": [ids[start : start + BLOCK] for start in range(0, len(ids), BLOCK)]}

    return _with_datasets(job, tokenize, group)


def hugging_face_flat(job: Job) -> dict:
    """The same at its fastest: shardmill's engine, and one `map` that makes no Python lists."""

    def to_blocks(rows: dict) -> pa.Table:
        ids = _flat_ids(job.tokenizer, rows["text"])
        edges = np.append(np.arange(0, len(ids), BLOCK), len(ids))
        return pa.table({"ids": pa.ListArray.from_arrays(edges, ids.astype(np.uint16))})

    return _with_datasets(job, to_blocks)


def _with_datasets(job: Job, *maps: Callable[[dict], Any]) -> dict:
    from datasets import Dataset

    options, tokens, total = {"num_proc": job.processes}, 0, 0
    with measured(with_children=True) as prepared:
        rows = Dataset.from_json(sorted(map(str, Path(job.raw).iterdir())), **options)
        rows = rows.filter(web_filter.is_prose, **options)
        for function in maps:
            rows = rows.map(function, batched=True, remove_columns=rows.column_names, **options)
        rows = rows.shuffle(seed=0)
    with measured() as epoch:
        for batch in rows.with_format("arrow").iter(_BLOCKS_A_BATCH):
            ids = pc.list_flatten(batch["ids"])
            tokens, total = tokens + len(ids), total + pc.sum(ids).as_py()
    return _in_all(prepared, epoch | {"rows": [tokens, total]})


def tally(tokenizer: str, texts: list[str]) -> list[int]:
    """What every contender must deliver for these texts."""
    tokens = total = 0
    for start in range(0, len(texts), _TEXTS_A_CALL):
        ids = _flat_ids(tokenizer, texts[start : start + _TEXTS_A_CALL])
        tokens, total = tokens + len(ids), total + int(ids.sum())
    return [tokens, total]


def _flat_ids(tokenizer: str, texts: list[str]) -> np.ndarray:
    """The ids of all the texts in one array, with EOS after each."""
    engine = _engine(tokenizer)
    ids, offsets = engine.encode_batch_flat(texts)
    ends = np.frombuffer(offsets, "<i8")[1:]
    return np.insert(np.frombuffer(ids, "<u4"), ends, engine.token_to_id(EOS))


@cache
def _engine(tokenizer: str) -> Any:
    from fastokens import Tokenizer

    return Tokenizer.from_file(tokenizer)
