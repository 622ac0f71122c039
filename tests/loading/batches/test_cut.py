from collections import defaultdict

import numpy as np
import pytest
import torch

from shardmill import Error, Loader, Padding
from tests.loading.datasets import dataset, numbered, pieces_of, tokens_of

ROWS = 300
TOKENS = sum(len(tokens_of(row)) for row in range(ROWS))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("rows"), numbered(range(ROWS)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("window", ["768MB", "20kB"])
@pytest.mark.parametrize("pack", [16, 64])
def test_every_token_comes_once_in_full_blocks(data, pack, window, side):
    loader = Loader(data, 3, pack=pack, cut=True, window=window, padding=Padding(-1, side))
    assert len(loader) == -(-TOKENS // (3 * pack))
    batches, found = list(loader), defaultdict(list)
    assert [batch["tokens"].shape for batch in batches[:-1]] == [(3, pack)] * (len(loader) - 1)
    mask = torch.cat([batch["tokens_mask"] for batch in batches])
    assert (mask[:-1].all(), mask.sum()) == (True, TOKENS)
    for batch in batches:
        mask, lengths = batch["tokens_mask"], batch["tokens_length"].tolist()
        assert torch.equal(batch["tokens"] >= 0, mask)
        assert batch["name"] == [f"r{row}" for row in batch["id"].tolist()]
        assert batch["tokens_position_ids"][mask].tolist() == [p for n in lengths for p in range(n)]
        runs = (batch["tokens_segment_ids"] + 100 * torch.arange(len(mask))[:, None])[mask]
        assert runs.unique(return_counts=True)[1].tolist() == [n for n in lengths if n]
        for row, piece in pieces_of(batch):
            found[row].append(piece)
    assert sorted(found) == list(range(ROWS))
    for row, pieces in found.items():
        # A row's tokens count up from its id, so a piece's first token gives its place.
        pieces.sort(key=lambda piece: [(token - row) % 50 for token in piece])
        assert [token for piece in pieces for token in piece] == tokens_of(row)


def test_unshuffled_blocks_are_the_stored_rows_end_to_end(data):
    stored = [token for row in data.to_arrow()["tokens"].to_pylist() for token in row]
    for window in ("768MB", "5kB"):
        loader = Loader(data, max_tokens=70, pack=32, cut=True, shuffle=False, window=window)
        assert torch.cat([b["tokens"][b["tokens_mask"]] for b in loader]).tolist() == stored


def test_each_epoch_has_another_order_and_the_same_length(data):
    loader = Loader(data, 2, pack=50, cut=True, window="20kB")
    epochs = [[batch["id"].tolist() for batch in loader] for _ in range(3)]
    assert len({len(epoch) for epoch in epochs}) == 1
    assert epochs[0] != epochs[1] != epochs[2]


def test_drop_last_leaves_only_full_batches(data):
    loaders = [
        Loader(data, 4, pack=64, cut=True, drop_last=True, rank=rank, world_size=2)
        for rank in range(2)
    ]
    assert len(loaders[0]) == TOKENS // (2 * 4 * 64)
    assert loaders[0].rows_dropped > 0
    assert {int(batch["tokens_mask"].sum()) for loader in loaders for batch in loader} == {256}


def test_sequences_of_unlike_lengths_are_cut_at_the_same_places(tmp_path):
    rows = {"long": [list(range(1, 8)), [8]], "short": [[1, 2, 3, 4], [5, 6, 7]], "n": [0, 1]}
    data = dataset(tmp_path, rows)
    loader = Loader(data, 1, pack=3, cut=True)
    totals, batches = loader.step_tokens(), list(loader)
    assert totals == [int(b["long_mask"].sum() + b["short_mask"].sum()) for b in batches]
    for name, count in (("long", 8), ("short", 7)):
        real = np.concatenate([batch[name][batch[f"{name}_mask"]] for batch in batches])
        assert sorted(real) == list(range(1, count + 1))


def test_a_state_of_whole_rows_is_not_one_of_cut_rows(data):
    whole = Loader(data, 2, pack=64).state_dict()
    assert "cut" not in whole["settings"]
    with pytest.raises(Error, match="cut=False.*cut=True"):
        Loader(data, 2, pack=64, cut=True).load_state_dict(whole)


def test_cut_needs_pack_and_is_offered_for_long_rows(data):
    with pytest.raises(Error, match="Add pack"):
        Loader(data, 2, cut=True)
    with pytest.raises(Error, match="pass cut=True"):
        Loader(data, 2, pack=16)
