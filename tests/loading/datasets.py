"""Small built datasets whose rows can be checked from their `id` alone."""

import numpy as np
import torch

from shardmill import Dataset
from tests.building import build


def tokens_of(row):
    """Up to 40 tokens, with 0 among them."""
    return [(row + place) % 50 for place in range(row * 7 % 41)]


def numbered(ids):
    ids = list(ids)
    return {
        "id": ids,
        "tokens": [tokens_of(row) for row in ids],
        "name": [f"r{row}" for row in ids],
    }


def dataset(folder, table, name="a.parquet", **params):
    return Dataset(build(folder, {name: table}, **params))


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def plain(batches):
    """Batches as values that compare."""
    return [
        {key: value.tolist() if torch.is_tensor(value) else value for key, value in batch.items()}
        for batch in batches
    ]


def pieces_of(batch):
    """Each row of a batch, or each piece where rows are cut, as its id and its tokens."""
    pieces = batch["tokens"][batch["tokens_mask"]].split(batch["tokens_length"].tolist())
    return [(row, piece.tolist()) for row, piece in zip(batch["id"].tolist(), pieces, strict=False)]


def check_rows(batch):
    """Each row's columns are still together."""
    rows = batch["id"].tolist()
    assert batch["name"] == [f"r{row}" for row in rows]
    assert batch["tokens_length"].tolist() == [len(tokens_of(row)) for row in rows]
    real = batch["tokens"][batch["tokens_mask"]]
    assert real.tolist() == [token for row in rows for token in tokens_of(row)]
    assert np.count_nonzero(batch["tokens"]) == np.count_nonzero(real)
