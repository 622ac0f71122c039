import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from shardmill import Error, Loader, Padding
from tests.loading.datasets import check_rows, dataset, ids, numbered, plain, tokens_of


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("rows"), numbered(range(300)), index={"buckets": 8})


def frames_of(row):
    return [[row, step] for step in range(row % 9)]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    rows = range(120)
    table = {
        "id": list(rows),
        "frames": pa.array(map(frames_of, rows), pa.list_(pa.list_(pa.float32(), 2))),
        "text": ["é" * (row % 7) if row % 11 else None for row in rows],
    }
    columns = {"text": {"type": "text", "tokenizer": "bytes"}}
    return dataset(tmp_path_factory.mktemp("pairs"), table, columns=columns)


@given(st.integers(-100, 3), st.sampled_from(["left", "right"]), st.integers(1, 16), st.booleans())
def test_padding_has_any_value_side_and_multiple(data, value, side, multiple, transformed):
    padding, transform = Padding(value, side, multiple), dict if transformed else None
    loader = Loader(data, max_tokens=400, padding=padding, transform=transform)
    for batch in plain(loader):
        rows = [tokens_of(row) for row in batch["id"]]
        width = -(-max(1, *map(len, rows)) // multiple) * multiple
        assert width * len(rows) <= 400
        for row, padded, mask in zip(rows, batch["tokens"], batch["tokens_mask"], strict=True):
            real, blank = [True] * len(row), width - len(row)
            if side == "right":
                assert (padded, mask) == (row + [value] * blank, real + [False] * blank)
            else:
                assert (padded, mask) == ([value] * blank + row, [False] * blank + real)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_budget_bounds_each_of_several_sequences(pairs, side):
    padding = {"frames": Padding(float("-inf"), side), "text": Padding(-100, multiple=4)}
    batches = list(Loader(pairs, max_tokens=48, padding=padding))
    assert sorted(ids(batches)) == list(range(120))
    for batch in batches:
        assert max(batch["frames_mask"].numel(), batch["text"].numel()) <= 48
        assert batch["text"].dtype == batch["text_length"].dtype == torch.int64
        assert batch["frames"].is_contiguous()
        assert batch["frames"][~batch["frames_mask"]].isneginf().all()
        assert (batch["text"][~batch["text_mask"]] == -100).all()
        for i, row in enumerate(batch["id"].tolist()):
            assert batch["frames"][i][batch["frames_mask"][i]].tolist() == frames_of(row)
            text = bytes(batch["text"][i][batch["text_mask"][i]].tolist()).decode()
            assert text == ("é" * (row % 7) if row % 11 else "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": Padding(0.5)}, "0.5 does not fit column 'tokens'"),
        ({"padding": Padding(-1), "cast": {"tokens": "uint8"}}, "-1 does not fit"),
        ({"padding": {"tokns": Padding()}}, "Did you mean 'tokens'"),
    ],
)
def test_padding_that_cannot_apply_is_refused(data, options, message):
    with pytest.raises(Error, match=message):
        Loader(data, 4, **options)


def test_rows_that_only_padding_takes_over_the_budget_blame_the_multiple(data):
    with pytest.raises(Error, match=r"takes 40 tokens, or 60 .*multiple=30.*lower that multiple"):
        Loader(data, max_tokens=45, padding=Padding(multiple=30))


def test_a_row_over_the_budget_is_refused_or_gets_its_own_batch(data, caplog):
    over = [row for row in range(300) if len(tokens_of(row)) > 36]
    for sizing in ({"max_tokens": 36}, {"batch_size": 1, "pack": 36, "overlong": "alone"}):
        with pytest.raises(Error, match=f"{len(over)} of the rows.*longest takes 40"):
            Loader(data, **sizing)
    batches = list(Loader(data, max_tokens=36, overlong="alone"))
    assert f"{len(over)} of the rows" in caplog.text
    assert sorted(ids(batches)) == list(range(300))
    too_big = [batch["id"].tolist() for batch in batches if batch["tokens"].numel() > 36]
    assert sorted(too_big) == [[row] for row in over]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("window", ["768MB", "40kB"])
def test_packed_rows_describe_the_rows_in_them(data, side, window):
    loader = Loader(data, 3, pack=64, padding=Padding(side=side), window=window)
    steps, batches = len(loader), list(loader)
    assert (len(batches), sorted(ids(batches))) == (steps, list(range(300)))
    for batch in batches:
        check_rows(batch)
        mask, lengths = batch["tokens_mask"], batch["tokens_length"].tolist()
        assert mask.shape[0] <= 3 and mask.shape[1] == 64
        assert (mask.int().diff() * (1 if side == "left" else -1) >= 0).all()
        assert batch["tokens_cu_seqlens"].dtype == torch.int32
        assert batch["tokens_cu_seqlens"].tolist() == [0, *np.cumsum(lengths)]
        assert batch["tokens_position_ids"][mask].tolist() == [p for n in lengths for p in range(n)]
        segments = batch["tokens_segment_ids"]
        assert torch.equal(segments > 0, mask)
        runs = (segments + 100 * torch.arange(len(mask))[:, None])[mask]
        assert runs.unique(return_counts=True)[1].tolist() == [n for n in lengths if n]


def test_packed_and_unpacked_attention_agree(data):
    torch.manual_seed(0)
    embed, place = torch.randn(50, 8), torch.randn(64, 8)
    batch = next(iter(Loader(data, max_tokens=256, pack=64)))
    x, segments = (
        embed[batch["tokens"]] + place[batch["tokens_position_ids"]],
        batch["tokens_segment_ids"],
    )
    allowed = (segments[:, :, None] == segments[:, None, :]).tril()
    packed = scaled_dot_product_attention(x, x, x, allowed)[batch["tokens_mask"]]
    bounds = batch["tokens_cu_seqlens"]
    assert len(batch["id"]) > len(x) == 4
    for row, start, stop in zip(batch["id"].tolist(), bounds, bounds[1:], strict=False):
        alone = (embed[tokens_of(row)] + place[: stop - start])[None]
        expected = scaled_dot_product_attention(alone, alone, alone, is_causal=True)[0]
        torch.testing.assert_close(packed[start:stop], expected)


def test_several_sequences_are_packed_side_by_side(pairs):
    for batch in Loader(pairs, 2, pack=30):
        frames = [frame for row in batch["id"].tolist() for frame in frames_of(row)]
        assert batch["frames"][batch["frames_mask"]].tolist() == frames
        assert batch["frames"].shape[:2] == batch["text"].shape


@pytest.mark.parametrize(
    "sizing", [{"batch_size": 7}, {"max_tokens": 60}, {"batch_size": 2, "pack": 30}]
)
def test_step_tokens_counts_all_ranks_ahead(pairs, sizing):
    loaders = [Loader(pairs, **sizing, rank=rank, world_size=3) for rank in range(3)]
    for loader in loaders:
        next(iter(loader))
    both, text = loaders[0].step_tokens(2), loaders[2].step_tokens(2, column="text")
    steps = list(zip(*loaders, strict=True))

    def count(name):
        real = [sum(int(batch[f"{name}_mask"].sum()) for batch in step) for step in steps]
        return np.add.reduceat(real, range(0, len(real), 2))

    assert text == count("text").tolist()
    assert both == (count("text") + count("frames")).tolist()


def test_what_a_transform_returns_is_collated(data):
    def transform(row):
        target = row["tokens"][1:].tolist()
        return {"id": row["id"], "target": target, "pair": torch.ones(2), "words": ["a"], "n": 1}

    loader = Loader(data, 300, transform=transform, padding={"target": Padding(-100)})
    [batch] = loader
    assert set(batch) == {"id", "target", "target_mask", "target_length", "pair", "words", "n"}
    assert (batch["pair"].shape, batch["n"].dtype) == ((300, 2), torch.int64)
    assert batch["words"] == [["a"]] * 300
    assert batch["target"].dtype == torch.int64
    for row, target in zip(batch["id"].tolist(), batch["target"].tolist(), strict=True):
        assert target == (tokens_of(row)[1:] + [-100] * 39)[:39]


def test_shapes_that_cannot_be_stacked_are_named(data):
    loader = Loader(data, 8, transform=lambda row: {"x": np.zeros((2, len(row["tokens"])))})
    with pytest.raises(Error, match="'x' has the shapes"):
        next(iter(loader))
