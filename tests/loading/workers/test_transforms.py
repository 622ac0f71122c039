import random

import numpy as np
import pytest
import torch

from shardmill import Loader, Mix, Padding
from tests.loading.datasets import dataset, numbered, plain


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("transforms"), numbered(range(60)))


def draw(row):
    return {"id": row["id"], "draw": random.random()}


def spell(row):
    return {"letters": np.frombuffer(row["name"].encode(), np.uint8), "fixed": np.ones(3)}


@pytest.mark.parametrize("batch_size", [1, 7])
def test_a_repeated_row_is_augmented_afresh_and_alike_on_any_ranks(data, batch_size):
    def draws(**ranks):
        loader = Loader(Mix([data], rows=180), batch_size, transform=draw, **ranks)
        return [pair for b in plain(loader) if b["id"] for pair in zip(*b.values(), strict=True)]

    alone = draws()
    assert len({number for _, number in alone}) == 180
    assert sorted(p for rank in range(4) for p in draws(rank=rank, world_size=4)) == sorted(alone)


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_a_transform_s_sequence_has_its_mask_in_every_batch(data, batch_size):
    batches = list(Loader(data, batch_size, transform=spell, padding=Padding(multiple=4)))

    for batch in batches:
        assert batch.keys() == {"letters", "letters_mask", "letters_length", "fixed"}
        assert (batch["letters"].shape[1], batch["fixed"].shape[1]) == (4, 3)
    names = [bytes(b["letters"][b["letters_mask"]].tolist()).decode() for b in batches]
    assert sorted("".join(names).split("r")[1:]) == sorted(map(str, range(60)))


def test_batch_transform_finds_the_mask_too(data):
    def count(batch):
        return batch["letters_mask"].sum(dim=1), batch["letters_length"]

    pairs = list(Loader(data, 1, transform=spell, batch_transform=count))
    assert all(torch.equal(*pair) for pair in pairs)
    assert sum(int(real) for real, _ in pairs) == 10 * 2 + 50 * 3


def test_padding_that_names_no_key_of_a_transform_is_reported(data):
    with pytest.warns(UserWarning, match="padding names 'leters'.*Did you mean 'letters'"):
        next(iter(Loader(data, 4, transform=spell, padding={"leters": Padding(1)})))
