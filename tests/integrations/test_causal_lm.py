import pytest
import torch

from shardmill import Error, Loader, Padding, causal_lm
from tests.integrations.tiny import gpt2, llama, rows_dataset


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return rows_dataset(tmp_path_factory.mktemp("causal"))


@pytest.mark.parametrize("make", [llama, gpt2])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("sizing", [{}, {"pack": 37}, {"pack": 11, "cut": True}])
def test_a_row_s_logits_and_loss_are_those_of_the_row_alone(data, make, attention, side, sizing):
    model = make(attention=attention).eval()
    batch = next(iter(Loader(data, 3, padding=Padding(-1, side), **sizing)))
    real, lengths = batch["text_mask"], batch["text_length"].tolist()

    together = model(**causal_lm(batch, "text"))

    rows = batch["text"][real].split(lengths)
    alone = [model(input_ids=row[None].long(), labels=row[None].long()) for row in rows]
    torch.testing.assert_close(
        together.logits[real], torch.cat([one.logits[0] for one in alone]), atol=1e-4, rtol=1e-4
    )
    losses = [one.loss * (n - 1) for one, n in zip(alone, lengths, strict=True) if n > 1]
    torch.testing.assert_close(together.loss, sum(losses) / (sum(lengths) - len(lengths)))


def test_packed_rows_have_the_keys_that_flash_attention_takes():
    batch = {
        "t": torch.tensor([[5, 6, 7, 9], [8, 9, 9, 9]]),
        "t_segment_ids": torch.tensor([[1, 1, 2, 2], [1, 1, 0, 0]]),
        "t_mask": torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]]).bool(),
        "t_loss": torch.tensor([[1, 0, 1, 1], [1, 1, 0, 0]]).bool(),
    }
    inputs = causal_lm(batch, "t")
    assert inputs["labels"].tolist() == [[-100, -100, -100, 9], [-100, 9, -100, -100]]
    assert inputs["position_ids"].tolist() == [[0, 1, 0, 1], [0, 1, 0, 1]]
    assert inputs["cu_seq_lens_q"].tolist() == inputs["cu_seq_lens_k"].tolist() == [0, 2, 4, 6, 8]
    assert inputs["cu_seq_lens_q"].dtype == inputs["seq_idx"].dtype == torch.int32
    assert inputs["max_length_q"] == inputs["max_length_k"] == 2
    assert "attention_mask" not in inputs


@pytest.mark.parametrize("sizing", [{}, {"pack": 999}])
def test_a_batch_with_no_rows_gives_no_gradient(data, sizing):
    model = llama()
    [batch] = Loader(data, 99, rank=98, world_size=99, **sizing)
    assert not len(batch["text"])
    model(**causal_lm(batch, "text")).loss.backward()
    assert not any(weight.grad.any() for weight in model.parameters())


def test_a_misspelt_column_is_refused(data):
    with pytest.raises(Error, match="Did you mean 'text'"):
        causal_lm(next(iter(Loader(data, 2))), "txet")
