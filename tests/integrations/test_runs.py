"""Both trainers take stages, and carry a run on to other data. The oracle counts the ids."""

import json
from collections import Counter
from dataclasses import dataclass

import lightning
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_file

from shardmill import Error, Loader, Mix
from shardmill.integrations.lightning import FollowLoader
from tests.integrations.trainer_checks import Counting, trainer_for
from tests.loading.datasets import ids
from tests.loading.runs import Changing, ids_in

pytestmark = pytest.mark.slow

ACCUMULATE = 2
SIZING = {"max_tokens": 150, "window": 2000}


@pytest.fixture(scope="module")
def revisions(tmp_path_factory):
    project = Changing(tmp_path_factory.mktemp("runs") / "project", 0, has_key=True)
    project.add(40).publish()
    project.edit().add(20).publish()
    project.add(25).publish()
    return project.revisions


@dataclass
class Checkpoint:
    """A checkpoint, and the ids that its run had trained on, in order."""

    path: object
    trained: list
    step: int
    adam_steps: int
    scheduler_steps: int
    revisions: list


def flat(batches):
    return [row for batch in batches for row in batch]


def listed(after, path, batches, *facts, record):
    trained = [*(after.trained if after else ()), *flat(batches)]
    return Checkpoint(path, trained, *facts, [data["revision"] for data in record["data"]])


def with_transformers(folder, loader, epochs, after=None, carry_on=True, **settings):
    """Trains, and returns a checkpoint for each step."""
    model, saved = Counting(), []

    class Noting(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            path = folder / f"checkpoint-{state.global_step}"
            adam = int(torch.load(path / "optimizer.pt")["state"][0]["step"])
            facts = state.global_step, adam, torch.load(path / "scheduler.pt")["last_epoch"]
            record = saved_state(path)["stateful_callbacks"]["shardmill"]
            saved.append(listed(after, path, model.batches, *facts, record=record))

    settings |= {"num_train_epochs": epochs, "gradient_accumulation_steps": ACCUMULATE}
    settings["save_steps"] = 1
    trainer = trainer_for(folder, model, loader, settings, carry_on=carry_on, callbacks=[Noting])
    trainer.train(after and str(after.path))
    assert trainer.state.global_step == trainer.state.max_steps  # where the schedule ends
    return saved


def saved_state(path):
    return json.loads((path / "trainer_state.json").read_text())


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.validated = Counting(), []

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.validated.append(len(self.model.batches))

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # after which Lightning loads no state
        adam = torch.optim.Adam(self.parameters())
        by_step, by_epoch = (torch.optim.lr_scheduler.StepLR(adam, 99) for _ in range(2))
        return [adam], [{"scheduler": by_step, "interval": "step"}, by_epoch]


def fit(folder, *loaders, ckpt_path=None, model=None, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    settings = {"accumulate_grad_batches": ACCUMULATE, "num_sanity_val_steps": 0} | settings
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **settings)
    trainer.fit(model := model or Module(), *loaders, ckpt_path=ckpt_path)
    return model


def with_lightning(folder, loader, epochs, after=None, carry_on=True, when=None, **settings):
    """Trains, and returns a checkpoint for each step, or as `when` says."""
    model, saved = Module(), []

    class Noting(ModelCheckpoint):
        def _save_checkpoint(self, trainer, path):
            if after and trainer.global_step == after.step:
                return  # Lightning saves this step again, amid the next one's batches
            super()._save_checkpoint(trainer, path)
            fields = torch.load(path)
            by_step, by_epoch = (own["last_epoch"] for own in fields["lr_schedulers"])
            assert by_epoch - trainer.current_epoch in (0, 1)
            adam = int(fields["optimizer_states"][0]["state"][0]["step"])
            facts = fields["global_step"], adam, by_step
            batches = model.model.batches
            saved.append(listed(after, path, batches, *facts, record=fields["shardmill"]))

    saving = Noting(folder, save_top_k=-1, **({"every_n_train_steps": 1} if when is None else when))
    settings |= {"max_epochs": epochs, "callbacks": [saving, *[FollowLoader(True)] * carry_on]}
    fit(folder, loader, model=model, ckpt_path=after and after.path, **settings)
    return saved


@pytest.fixture(params=[with_transformers, with_lightning])
def train(request, tmp_path):
    folders = (tmp_path / str(number) for number in range(999))
    return lambda *args, **kwargs: request.param(next(folders), *args, **kwargs)


def expect(last, given, data, epochs):
    """Checks that a run gave the rest of the epoch that had `given`, and then whole epochs."""
    rows = ids_in(data)
    later = last.trained[len(given) :]
    rest = rows - set(given)
    assert sorted(later[: len(rest)]) == sorted(rest)
    assert Counter(later[len(rest) :]) == Counter([*rows] * (epochs - 1))
    assert last.step == last.adam_steps == last.scheduler_steps


def test_a_run_carries_on_from_a_step_and_resumes_again(train, revisions):
    old, new, newest = (lambda data=data: Loader(data, **SIZING) for data in revisions)
    first = train(old(), 1)
    assert len(first) > 2
    for stop in (first[0], *first[-2:]):
        second = train(new(), 2, stop)
        assert second[0].step == stop.step + 1
        expect(second[-1], stop.trained, revisions[1], epochs=2)

    second = train(new(), 2, first[0])
    in_first_epoch = [c for c in second if len(set(c.trained)) == len(c.trained)]
    for stop in (second[0], in_first_epoch[-1], second[-2]):
        last = train(new(), 2, stop, carry_on=False)[-1]
        assert (last.trained, last.step) == (second[-1].trained, second[-1].step)
        assert last.revisions == [data.revision for data in revisions[:2]]
    for stop in (second[0], in_first_epoch[-1]):
        last = train(newest(), 1, stop)[-1]
        expect(last, stop.trained, revisions[2], epochs=1)
        assert last.revisions == [data.revision for data in revisions]


def test_a_later_epoch_carries_on_with_another_mix_and_batch_size(train, revisions):
    stop = train(Loader(revisions[0], 7), 2)[-2]
    halves = [revisions[1].where(f"id % 2 = {odd}") for odd in (0, 1)]
    last = train(Loader(Mix(halves), 5, seed=3), 3, stop)[-1]
    last.trained = last.trained[40:]
    expect(last, stop.trained[40:], revisions[1], epochs=2)


def test_other_data_is_refused_unless_the_run_may_carry_on(train, revisions):
    for stop in train(Loader(revisions[0], 10), 1):  # in mid-epoch, and at its end
        with pytest.raises(Error, match=f"had the revision {revisions[0].revision}.*carry_on=True"):
            train(Loader(revisions[1], 10), 2, stop, carry_on=False)


def test_a_new_run_takes_a_loader_that_comes_after_a_state(train, revisions):
    old = Loader(revisions[0], 30)
    given = next(iter(old))["id"].tolist()
    last = train(Loader(revisions[1], 9, after=old.state_dict()), 2)[-1]
    last.trained = given + last.trained
    expect(last, given, revisions[1], epochs=2)
    assert last.revisions == [data.revision for data in revisions[:2]]


def staged(data, **settings):
    even, odd = (data.where(f"id % 2 = {odd}") for odd in (0, 1))
    stages = [Mix([even, odd], [0.9, 0.1], tokens=300), Mix([even, odd], [0.2, 0.8], tokens=200)]
    return Loader(stages, 4, **settings)


def test_stages_come_in_order_and_resume(train, revisions):
    plain = staged(revisions[2])
    saved = train(staged(revisions[2]), 2)
    assert saved[-1].trained == ids(plain) + ids(plain)
    for stop in (saved[1], saved[len(saved) // 2 - 2], saved[-2]):
        assert train(staged(revisions[2]), 2, stop, carry_on=False)[-1].trained == saved[-1].trained


def test_transformers_carries_on_to_max_steps(revisions, tmp_path):
    stop = with_transformers(tmp_path / "a", Loader(revisions[0], 5), 1, max_steps=12)[2]
    last = with_transformers(tmp_path / "b", Loader(revisions[1], 5), 1, stop, max_steps=12)[-1]
    first_epoch = ids_in(revisions[1]) | set(stop.trained)
    assert last.step == 12
    assert sorted(last.trained[: len(first_epoch)]) == sorted(first_epoch)


def test_a_checkpoint_of_release_0_2_0_resumes_and_carries_on(revisions, tmp_path):
    whole = with_transformers(tmp_path / "a", loader := Loader(revisions[0], 6), 2)
    start = Loader(revisions[0], 6).state_dict()
    del start["projects"]
    counts = {"steps in an epoch": len(loader), "world size": 1}
    counts["gradient_accumulation_steps"] = ACCUMULATE
    record = {"data": [revisions[0].record()], "loader": start, "counts": counts}
    for stop in (whole[1], whole[3], whole[5]):
        state = saved_state(stop.path)
        state["stateful_callbacks"]["shardmill"] = record
        (stop.path / "trainer_state.json").write_text(json.dumps(state))
        last = with_transformers(tmp_path / "b", Loader(revisions[0], 6), 2, stop)[-1]
        assert last.trained == whole[-1].trained
        weights = (load_file(c.path / "model.safetensors") for c in (last, whole[-1]))
        torch.testing.assert_close(*weights)
    last = with_transformers(tmp_path / "c", Loader(revisions[1], 6), 1, whole[1])[-1]
    expect(last, whole[1].trained, revisions[1], epochs=1)


@pytest.mark.parametrize("max_steps", [-1, 99])
def test_lightning_opens_an_ended_epoch_again_for_new_rows(revisions, tmp_path, max_steps):
    def train(name, data, epochs, after=None):
        loader = Loader(data, 7)
        return with_lightning(tmp_path / name, loader, epochs, after, when={}, max_steps=max_steps)

    [stop] = train("a", revisions[0], 1)
    ended, last = train("b", revisions[1], 2, stop)
    expect(last, stop.trained, revisions[1], epochs=2)
    [again] = train("c", revisions[1], 2, ended)
    assert (again.trained, again.revisions) == (last.trained, last.revisions)


def test_lightning_gives_again_the_batches_whose_gradients_a_checkpoint_lacks(revisions, tmp_path):
    validation = Loader(revisions[0], 40)
    callbacks = [ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)]
    settings = {"max_epochs": 1, "val_check_interval": 3, "callbacks": callbacks}
    first = fit(tmp_path, Loader(revisions[0], 5), validation, **settings).model.batches

    settings = {"max_epochs": 2, "callbacks": [FollowLoader(carry_on=True)]}
    path = tmp_path / "step=1.ckpt"  # saved after three batches
    second = fit(tmp_path, Loader(revisions[1], 5), validation, ckpt_path=path, **settings)

    rows, batches = ids_in(revisions[1]), second.model.batches
    assert Counter(flat(batches)) == Counter([*rows - set(first[0] + first[1]), *rows])
    assert second.validated == [len(batches) - len(Loader(revisions[1], 5)), len(batches)]


def test_lightning_keeps_limit_train_batches(revisions, tmp_path):
    def train(name, after=None):
        loader = Loader(revisions[0], 5)
        return with_lightning(tmp_path / name, loader, 2, after, limit_train_batches=4)

    whole = train("a")
    assert len(whole[-1].trained) == 2 * 4 * 5
    for stop in whole[:-1]:
        assert train(f"b{stop.step}", stop)[-1].trained == whole[-1].trained


def test_lightning_carries_on_from_a_checkpoint_that_has_no_record(revisions, tmp_path):
    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    first = fit(tmp_path, Loader(revisions[0], 5), max_steps=2, callbacks=[saving])
    checkpoint = torch.load(path := tmp_path / "step=2.ckpt")
    del checkpoint["shardmill"]
    torch.save(checkpoint, path)

    resume = {"ckpt_path": path, "max_epochs": 1}
    with pytest.raises(Error, match=r"other data.*FollowLoader\(carry_on=True\)"):
        fit(tmp_path, Loader(revisions[1], 5), **resume)
    second = fit(tmp_path, Loader(revisions[1], 5), callbacks=[FollowLoader(True)], **resume)
    rest = ids_in(revisions[1]) - set(flat(first.model.batches))
    assert sorted(flat(second.model.batches)) == sorted(rest)


def test_a_finished_run_learns_from_its_first_new_batch_under_transformers(tmp_path, revisions):
    old, new = (Loader(data, **SIZING) for data in revisions[:2])
    last = with_transformers(tmp_path / "old", old, 1, logging_steps=1)[-1]
    saved = with_transformers(tmp_path / "new", new, 1, last, logging_steps=1)
    start = torch.load(last.path / "scheduler.pt")["base_lrs"][0]
    history = saved_state(saved[-1].path)["log_history"]
    [rate] = [entry["learning_rate"] for entry in history if entry["step"] == last.step + 1]
    assert rate == pytest.approx(start * (1 - last.step / saved[-1].step))


def test_a_finished_run_learns_from_its_first_new_batch_under_lightning(tmp_path, revisions):
    rates = []

    class Annealed(Module):
        def training_step(self, batch):
            rates.append(self.optimizers().param_groups[0]["lr"])
            return super().training_step(batch)

        def configure_optimizers(self):
            sgd, end = torch.optim.SGD(self.parameters(), 1.0), self.trainer.max_steps
            linear = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: 1 - step / end)
            return [sgd], [{"scheduler": linear, "interval": "step"}]

    old, new = (Loader(data, **SIZING) for data in revisions[:2])
    settings = {"accumulate_grad_batches": 1, "enable_checkpointing": False}
    fit(tmp_path, old, model=Annealed(), max_steps=2, **settings).trainer.save_checkpoint(
        path := tmp_path / "end.ckpt"
    )
    settings |= {"ckpt_path": path, "callbacks": [FollowLoader(carry_on=True)]}
    fit(tmp_path, new, model=Annealed(), max_steps=4, **settings)
    assert rates == [1, 0.5, 0.5, 0.25]
