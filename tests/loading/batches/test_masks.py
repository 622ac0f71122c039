import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

import shardmill

LENGTHS = st.lists(st.integers(0, 7), min_size=1, max_size=4)
SIDES = st.sampled_from(["right", "left"])


def mask_of(lengths, side="right", width=8):
    mask = torch.arange(width) < torch.tensor(lengths)[:, None]
    return mask.flip(1) if side == "left" else mask


def encoder(training):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).train(training)


def alone(model, row, causal):
    blocked = torch.ones(len(row), len(row), dtype=torch.bool).triu(1) if causal else None
    return model(row[None], mask=blocked)[0]


@given(LENGTHS, SIDES, st.booleans())
def test_padding_changes_no_real_token_under_sdpa(lengths, side, causal):
    mask = mask_of(lengths, side)
    states = torch.randn(len(lengths), 2, 8, 4, generator=torch.Generator().manual_seed(0))
    allowed = shardmill.sdpa_mask(mask, causal=causal)

    padded = attend(states, states, states, allowed)

    assert allowed.any(dim=-1).all()
    for row, result, real in zip(states, padded, mask, strict=True):
        row = row[:, real]
        torch.testing.assert_close(result[:, real], attend(row, row, row, is_causal=causal))


@given(LENGTHS, SIDES, st.booleans(), st.booleans())
def test_padding_changes_no_real_token_in_a_transformer(lengths, side, causal, training):
    model, mask = encoder(training), mask_of(lengths, side)
    states = torch.randn(len(lengths), 8, 8)

    with torch.set_grad_enabled(training):  # without gradients PyTorch takes its fused path
        padded = model(states, *shardmill.transformer_masks(mask, causal=causal, heads=2))
        assert padded.isfinite().all()
        for row, result, real in zip(states, padded, mask, strict=True):
            if real.any():
                torch.testing.assert_close(result[real], alone(model, row[real], causal))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_packed_rows_do_not_see_each_other(causal, training):
    model = encoder(training)
    segments = torch.tensor([[1, 1, 1, 2, 2, 0], [1, 2, 2, 2, 2, 3], [0, 0, 0, 0, 0, 0]])
    states = torch.randn(3, 6, 8)
    masks = shardmill.transformer_masks(segments > 0, causal=causal, segments=segments, heads=2)

    with torch.set_grad_enabled(training):
        packed = model(states, *masks)
        assert packed.isfinite().all()
        for row, segment in [(0, 1), (0, 2), (1, 1), (1, 2), (1, 3)]:
            real = segments[row] == segment
            torch.testing.assert_close(packed[row, real], alone(model, states[row, real], causal))


def test_an_encoder_and_decoder_train_on_an_empty_source():
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    _, source = shardmill.transformer_masks(mask_of([0, 5]))
    causal, target = shardmill.transformer_masks(mask_of([3, 0]), causal=True)

    model(
        torch.randn(2, 8, 8),
        torch.randn(2, 8, 8),
        tgt_mask=causal,
        src_key_padding_mask=source,
        tgt_key_padding_mask=target,
        memory_key_padding_mask=source,
    ).square().sum().backward()

    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), SIDES)
def test_an_rnn_ends_on_each_rows_last_real_step(lengths, side):
    torch.manual_seed(0)
    rnn, mask, frames = nn.GRU(3, 4), mask_of(lengths, side), torch.randn(len(lengths), 8, 3)

    _, last = rnn(shardmill.packed_sequence(frames, mask))

    for row, state, real in zip(frames, last[0], mask, strict=True):
        torch.testing.assert_close(state, rnn(row[real])[1][0])


@given(LENGTHS, SIDES, st.integers(1, 9))
def test_segments_give_each_row_whole_and_in_order(lengths, side, size):
    mask = mask_of(lengths, side)
    tokens = torch.arange(mask.numel()).view(mask.shape)
    batch = {"ids": tokens, "ids_mask": mask, "ids_length": mask.sum(1), "label": "kept"}

    segments = list(shardmill.iter_segments(batch, "ids", size))

    assert [s["ids_start"] for s in segments] == list(range(0, max(1, *lengths), size))
    for row, length in enumerate(lengths):
        pieces = [s["ids"][row][s["ids_mask"][row]] for s in segments]
        assert torch.cat(pieces).tolist() == tokens[row][mask[row]].tolist()
        assert [len(piece) for piece in pieces] == [s["ids_length"][row] for s in segments]
        ends = [number for number, s in enumerate(segments) if s["ids_last"][row]]
        assert ends == [max(0, length - 1) // size]
    assert all(s["label"] == "kept" and s["ids"].shape[1] <= size for s in segments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: shardmill.sdpa_mask(torch.tensor([3, 2])), "Expected a bool mask"),
        (lambda: shardmill.sdpa_mask(mask_of([1]), segments=torch.ones(2)), "segments has shape"),
        (lambda: shardmill.transformer_masks(mask_of([1], "left"), causal=True), "Pass heads="),
        (lambda: shardmill.packed_sequence(torch.ones(1, 8), mask_of([0])), "empty row"),
        (lambda: shardmill.packed_sequence(torch.ones(8, 1), mask_of([1])), "values have shape"),
        (lambda: next(shardmill.iter_segments({"ids": 0, "ids_mask": 0}, "id", 2)), "mean 'ids'"),
        (lambda: next(shardmill.iter_segments({"ids": 0, "ids_mask": 0}, "ids", 0)), "size is 0"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(shardmill.Error, match=message):
        call()
