"""JSON Lines through a filter and a tokenizer to one epoch of shuffled blocks.

A job has `raw`, a folder, and `tokenizer`, a tokenizer.json. The tally is the number of tokens
and the sum of their ids.
"""

import json
import shutil
from itertools import chain
from pathlib import Path
from types import SimpleNamespace as Job

from benchmarks.clocks import measured
from benchmarks.contenders import web_filter

EOS = "<|endoftext|>"
BLOCK = 1024
_BLOCKS_A_BATCH = 64
_TEXTS_A_CALL = 1000


def ours(job: Job) -> dict:
    """All four stages, then the epoch. The peak is that of the build and its processes."""
    import yaml

    import shardmill
    from shardmill.params.parser import load_params
    from shardmill.pipeline.steps import run_stage
    from shardmill.project import STAGES, Project

    project = Project(Path(job.scratch))
    shutil.copy(web_filter.__file__, project.root)
    shutil.copy(job.tokenizer, project.root)
    (project / "params.yaml").write_text(yaml.safe_dump(job.params))
    with measured(with_children=True) as build:
        for stage in STAGES:
            run_stage(stage, project, load_params(project))
    make_loader, tokens, total = shardmill.Loader, 0, 0  # torch is imported off the clock
    with measured() as epoch:
        data = shardmill.Dataset(project.root)
        for batch in make_loader(data, batch_size=_BLOCKS_A_BATCH, pack=BLOCK, cut=True):
            tokens += int(batch["text_mask"].sum())
            total += int(batch["text"].sum())
    seconds = build["seconds"] + epoch["seconds"]
    return {**build, "seconds": seconds, "epoch": epoch["seconds"], "rows": [tokens, total]}


def hugging_face(job: Job) -> dict:
    """`filter`, `map`, the grouping of transformers' own examples but with no loss, `shuffle`."""
    import pyarrow.compute as pc
    from datasets import Dataset
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(job.tokenizer)
    eos, options = tokenizer.token_to_id(EOS), {"num_proc": job.processes}

    def tokenize(rows: dict) -> dict:
        return {"ids": [[*text.ids, eos] for text in tokenizer.encode_batch_fast(rows["text"])]}

    def group(rows: dict) -> dict:
        ids = list(chain.from_iterable(rows["ids"]))
        return {"ids": [ids[start : start + BLOCK] for start in range(0, len(ids), BLOCK)]}

    tokens = total = 0
    with measured(with_children=True) as figures:
        rows = Dataset.from_json(sorted(map(str, Path(job.raw).iterdir())), **options)
        rows = rows.filter(web_filter.is_prose, **options)
        rows = rows.map(tokenize, batched=True, remove_columns=rows.column_names, **options)
        rows = rows.map(group, batched=True, **options).shuffle(seed=0)
        with measured() as epoch:
            for batch in rows.with_format("arrow").iter(_BLOCKS_A_BATCH):
                ids = pc.list_flatten(batch["ids"])
                tokens, total = tokens + len(ids), total + pc.sum(ids).as_py()
    return {**figures, "epoch": epoch["seconds"], "rows": [tokens, total]}


def tokenizer_alone(job: Job) -> dict:
    """The floor: the tokenizer on every core, given the kept texts in memory."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(job.tokenizer)
    lines = chain.from_iterable(p.read_text().splitlines() for p in Path(job.raw).iterdir())
    texts = [row["text"] for row in map(json.loads, lines) if web_filter.is_prose(row)]
    seconds, tokens, total = 0.0, len(texts), len(texts) * tokenizer.token_to_id(EOS)
    for start in range(0, len(texts), _TEXTS_A_CALL):
        with measured() as call:
            encoded = tokenizer.encode_batch_fast(texts[start : start + _TEXTS_A_CALL])
        seconds += call["seconds"]
        tokens += sum(map(len, encoded))
        total += sum(sum(text.ids) for text in encoded)
    return {"seconds": seconds, "rows": [tokens, total]}
