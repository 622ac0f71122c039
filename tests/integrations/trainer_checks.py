"""What must hold of Trainer on any number of processes. Run as a program, it checks all."""

import json
import sys
from pathlib import Path

import pytest
import torch
import transformers
from accelerate.utils import gather_object

from shardmill import Dataset, Error, Loader, Mix
from shardmill.integrations.transformers import Trainer
from tests.integrations.tiny import LENGTHS, ROWS, llama, tokens_of

SIZINGS = {
    "budget": {"max_tokens": 40, "window": 700},
    "packed": {"batch_size": 2, "pack": 20, "window": 700},
    "cut": {"batch_size": 3, "pack": 9, "cut": True},
}
TOKENS = [token for row in range(ROWS) for token in tokens_of(row)]


def trainer_for(folder, model, train=None, settings=(), **given):
    settings = {"learning_rate": 0.01, "gradient_accumulation_steps": 3, **dict(settings)}
    args = transformers.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **settings)
    return Trainer(model=model, args=args, train_dataset=train, **given)


def trains_on_each_token_once_an_epoch_and_resumes(data, folder, sizing):
    def train(checkpoint=None, seed=0, **settings):
        model, seen = llama(), {}
        settings = {"num_train_epochs": 3, "save_steps": 1, **settings}
        out = folder / ("resumed" if checkpoint else "whole")
        trainer = trainer_for(out, model, Loader(data, seed=seed, **SIZINGS[sizing]), settings)

        def note(_, args, inputs):
            ids = inputs["input_ids"]
            seen.setdefault(int(trainer.state.epoch), []).extend(ids[ids > 0].tolist())

        model.register_forward_pre_hook(note, with_kwargs=True)
        trainer.train(checkpoint and str(checkpoint))
        trainer.accelerator.wait_for_everyone()
        return model, [sorted(gather_object(tokens)) for tokens in seen.values()], trainer.state

    whole, epochs, state = train()
    assert epochs == [TOKENS] * 3

    steps = state.global_step // 3
    for step in (2 * steps, 2 * steps + 1):
        checkpoint = folder / "whole" / f"checkpoint-{step}"
        torch.testing.assert_close(train(checkpoint)[0].state_dict(), whole.state_dict())
    saved = json.loads((checkpoint / "trainer_state.json").read_text())
    assert saved["stateful_callbacks"]["shardmill"]["data"] == [data.record()]
    with pytest.raises(Error, match="seed=0, but this loader has seed=1"):
        train(checkpoint, seed=1)
    assert train(checkpoint, gradient_accumulation_steps=2)[1] == train(checkpoint)[1]


class Counting(torch.nn.Module):
    """A model that notes the ids that it is given."""

    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.zeros(1)), []

    def forward(self, id, **_):
        self.batches.append(id.tolist())
        return {"loss": self.weight.sum()}


def carries_on_with_more_rows(data, folder):
    def train(rows, checkpoint=None, **settings):
        model, loader = Counting(), Loader(data.select(range(rows)), max_tokens=40, window=700)
        trainer = trainer_for(folder, model, loader, settings, carry_on=True)
        trainer.train(checkpoint)
        trainer.accelerator.wait_for_everyone()
        return gather_object([row for batch in model.batches for row in batch])

    given = train(40, max_steps=1) + train(ROWS, True, num_train_epochs=2)
    assert sorted(given) == sorted([*range(ROWS)] * 2)


def evaluates_each_token_once(data, folder, sizing):
    def count(predicted):
        assert len(predicted.predictions) == len(predicted.inputs)
        assert sorted(predicted.inputs[predicted.inputs > 0]) == TOKENS
        return {"labels": (predicted.label_ids != -100).sum()}

    model, loader = llama(), Loader(data, shuffle=False, **SIZINGS[sizing])
    settings = {"include_for_metrics": ["inputs"]}
    trainer = trainer_for(folder, model, None, settings, eval_dataset=loader, compute_metrics=count)
    metrics = trainer.evaluate()
    assert trainer.evaluate()["eval_loss"] == metrics["eval_loss"]
    if sizing != "cut":
        rows = [torch.tensor([tokens_of(row)]) for row in range(ROWS)]
        losses = [model(input_ids=row, labels=row).loss.item() * (row.numel() - 1) for row in rows]
        assert metrics["eval_labels"] == sum(LENGTHS) - ROWS
        assert metrics["eval_loss"] == pytest.approx(sum(losses) / (sum(LENGTHS) - ROWS), rel=1e-5)


def for_classes(batch):
    mask = batch["text_mask"].long()
    return {"input_ids": batch["text"].long(), "attention_mask": mask, "labels": batch["odd"]}


def a_rank_without_rows_changes_nothing(data, folder):
    """One row, so that a second rank has none. The oracle is a step of plain gradient descent."""
    one = Mix([data], rows=1)
    [row] = Loader(one, 1, shuffle=False, world_size=1)
    model, expected = llama(), llama()
    settings = {"optim": "sgd", "max_steps": 1, "max_grad_norm": 0, "save_strategy": "no"}
    trainer_for(folder, model, Loader(one, 4, shuffle=False), settings).train()
    expected(input_ids=row["text"].long(), labels=row["text"].long()).loss.backward()
    torch.optim.SGD(expected.parameters(), lr=0.01).step()
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def a_classifier_predicts_each_row_once_in_order(data, folder):
    model = llama(transformers.LlamaForSequenceClassification)
    loader = Loader(data, 1, shuffle=False, batch_transform=for_classes)
    trainer = trainer_for(folder, model, loader, {"num_train_epochs": 1, "save_strategy": "no"})
    trainer.train()
    assert all(weight.isfinite().all() for weight in model.parameters())

    predicted = trainer.predict(loader)

    [everything] = Loader(data, ROWS, shuffle=False, world_size=1, batch_transform=for_classes)
    expected = model.eval()(**everything)
    assert predicted.label_ids.tolist() == everything["labels"].tolist()
    assert predicted.predictions == pytest.approx(expected.logits.detach().numpy(), abs=1e-4)
    assert predicted.metrics["test_loss"] == pytest.approx(expected.loss.item(), rel=1e-4)


BY_SIZING = [trains_on_each_token_once_an_epoch_and_resumes, evaluates_each_token_once]
OTHERS = [
    carries_on_with_more_rows,
    a_rank_without_rows_changes_nothing,
    a_classifier_predicts_each_row_once_in_order,
]
CHECKS = [(check, [name]) for check in BY_SIZING for name in SIZINGS] + [(c, []) for c in OTHERS]

if __name__ == "__main__":
    for number, (check, arguments) in enumerate(CHECKS):
        check(Dataset(sys.argv[1]), Path(sys.argv[2], str(number)), *arguments)
    print("passed")
    torch.distributed.destroy_process_group()
