from functools import partial
from pathlib import Path

import pytest
import torch
import transformers

from shardmill import Error, Loader, Padding, causal_lm
from shardmill.integrations.transformers import Seq2SeqTrainer, Trainer
from tests.examples.running import run
from tests.integrations import trainer_checks
from tests.integrations.tiny import VOCABULARY, llama, rows_dataset
from tests.integrations.trainer_checks import CHECKS, for_classes, trainer_for


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return rows_dataset(tmp_path_factory.mktemp("trainer"))


@pytest.mark.parametrize(("check", "arguments"), CHECKS)
def test_on_one_process(data, tmp_path, check, arguments):
    check(data, tmp_path, *arguments)


@pytest.mark.slow
def test_on_two_processes(data, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    output = run(trainer_checks.__file__, data.record()["project"], tmp_path, processes=2)
    assert output.count("passed") == 2


def test_what_cannot_work_is_refused_with_the_remedy(data, tmp_path):
    with pytest.raises(Error, match="data_collator has no effect"):
        trainer_for(tmp_path, llama(), Loader(data, 4), data_collator=dict)
    with pytest.raises(Error, match="among 2 ranks, but Trainer has 1"):
        trainer_for(tmp_path, llama(), Loader(data, 4, rank=0, world_size=2)).train()
    classifier = llama(transformers.LlamaForSequenceClassification)
    with pytest.raises(Error, match="takes 'input_ids'.*batch_transform"):
        trainer_for(tmp_path, classifier, Loader(data, 4)).train()


def test_a_release_that_lacks_what_trainer_overrides_is_refused(data, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.Trainer, "_run_epoch", lambda self, epoch, length: None)
    with pytest.raises(Error, match="no argument .* of _run_epoch.*pip install"):
        trainer_for(tmp_path, llama(), Loader(data, 4))
    monkeypatch.delattr(transformers.Trainer, "_init_training_state")
    with pytest.raises(Error, match="has no _init_training_state"):
        trainer_for(tmp_path, llama(), Loader(data, 4))


def test_a_release_that_reads_ahead_is_refused_before_it_saves(data, tmp_path, monkeypatch):
    fetch = transformers.Trainer.get_batch_samples

    def fetch_one_more(self, batches, *args):
        fetched = fetch(self, batches, *args)
        next(batches)
        return fetched

    monkeypatch.setattr(transformers.Trainer, "get_batch_samples", fetch_one_more)
    with pytest.raises(Error, match="is at epoch .* while its Loader is at"):
        trainer_for(tmp_path, llama(), Loader(data, 4), {"save_steps": 1}).train()
    assert not list(tmp_path.glob("checkpoint-*"))


def new_model(kind, dtype):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["initializer_range"] = 0.1  # which gives so small a model a real one's activations
    if kind == "mixtral":
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=VOCABULARY, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["bloom", "mpt", "mamba"])
def test_a_model_that_lets_packed_rows_see_each_other_is_refused(data, tmp_path, kind, dtype):
    model = new_model(kind, dtype)
    for transform in (None, partial(causal_lm, column="text")):
        packed = Loader(data, 2, pack=40, batch_transform=transform)
        with pytest.raises(Error, match="does not keep packed rows apart.*max_tokens"):
            trainer_for(tmp_path, model, packed).train()
    assert trainer_for(tmp_path, model).evaluate(Loader(data, max_tokens=999))["eval_loss"] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["mixtral", "gpt2"])
def test_neither_experts_nor_dropout_pass_for_a_leak(data, tmp_path, kind, dtype):
    model = new_model(kind, dtype)
    settings = {"max_steps": 1, "save_strategy": "no"}
    assert trainer_for(tmp_path, model, Loader(data, 2, pack=40), settings).train().global_step == 1


def test_a_model_that_takes_one_packed_row_at_a_time_is_told_apart(data, tmp_path):
    def like_a_flat_kernel(_, args):
        if len(args[0]) > 1:
            raise ValueError("The batch size is expected to be 1")

    model = llama()
    model.lm_head.register_forward_pre_hook(like_a_flat_kernel)
    trainer = trainer_for(tmp_path, model)
    assert trainer.evaluate(Loader(data, 1, pack=200))["eval_loss"] > 0
    with pytest.raises(Error, match="expected to be 1.*batch_size=1"):
        trainer.evaluate(Loader(data, 2, pack=100))


@pytest.mark.parametrize(("size", "cause"), [("sp", "sp_size=1"), ("cp", "Leave out pack")])
def test_parallelism_that_would_repeat_or_mix_rows_is_refused(data, tmp_path, size, cause):
    trainer = trainer_for(tmp_path, llama(), Loader(data, 2, pack=40))
    setattr(trainer, f"get_{size}_size", lambda: 2)
    with pytest.raises(Error, match=cause):
        trainer.get_train_dataloader()


def test_a_classifier_scores_each_row_s_last_token_whatever_the_padding(data, tmp_path):
    model = llama(transformers.LlamaForSequenceClassification)
    padded, alone = (
        Loader(data, rows, shuffle=False, padding=Padding(5), batch_transform=for_classes)
        for rows in (16, 1)
    )
    predicted = trainer_for(tmp_path, model).predict(padded).predictions
    expected = torch.cat([model(**inputs).logits for inputs in alone])
    assert predicted == pytest.approx(expected.detach().numpy(), abs=1e-4)


def for_copying(batch):
    ids, mask = batch["text"].long(), batch["text_mask"]
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}


def test_predict_with_generate_gives_what_the_model_generates(data, tmp_path):
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=VOCABULARY, decoder_start_token_id=0, initializer_factor=3.0, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    args = transformers.Seq2SeqTrainingArguments(
        tmp_path, use_cpu=True, disable_tqdm=True, predict_with_generate=True
    )
    loader = Loader(data, max_tokens=200, shuffle=False, batch_transform=for_copying)

    predicted = Seq2SeqTrainer(model, args).predict(loader, max_length=4)

    [inputs] = Loader(data, len(data), shuffle=False, batch_transform=for_copying)
    expected = model.generate(
        inputs["input_ids"], attention_mask=inputs["attention_mask"], max_length=4
    )
    assert predicted.predictions[:, :4].tolist() == expected.tolist()
    assert predicted.metrics["test_loss"] == pytest.approx(model(**inputs).loss.item(), rel=1e-4)
    with pytest.raises(Error, match="Use Seq2SeqTrainer"):
        Trainer(model, args)
    with pytest.raises(Error, match="answers included"):
        Seq2SeqTrainer(llama(), args).predict(Loader(data, 4))
