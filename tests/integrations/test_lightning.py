"""Lightning takes a Loader as it is, with its sanity check, limits and checkpoints on."""

from collections import defaultdict

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from shardmill import Loader
from shardmill.integrations.lightning import FollowLoader
from tests.loading.datasets import dataset, numbered

ROWS = list(range(600))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("lightning"), numbered(ROWS))


class Counting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        batch = batch[0] if isinstance(batch, list) else batch
        self.trained.append((self.current_epoch, batch["id"].tolist()))
        return self.weight.sum()

    def on_validation_start(self):
        if not self.trainer.sanity_checking:
            self.validated.append([])

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated[-1] += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def rows_by_epoch(self):
        rows = defaultdict(list)
        for epoch, batch in self.trained:
            rows[epoch] += batch
        return [sorted(some) for some in rows.values()]


def fit(folder, *loaders, ckpt_path=None, model=None, **settings):
    model = model or Counting()
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, **settings)
    trainer.fit(model, *loaders, ckpt_path=ckpt_path)
    return model, trainer


def test_every_validation_has_every_row_despite_the_sanity_check(data, tmp_path):
    validation = Loader(data, 100, shuffle=False)
    model, trainer = fit(
        tmp_path, Loader(data, 100), validation, max_epochs=2, val_check_interval=0.5
    )
    trainer.validate(model, validation)
    assert [sorted(rows) for rows in model.validated] == [ROWS] * 5
    assert model.rows_by_epoch() == [ROWS] * 2


def test_limit_train_batches_takes_the_start_of_each_epoch(data, tmp_path):
    model, _ = fit(tmp_path, Loader(data, 100), max_epochs=3, limit_train_batches=4)
    loader = Loader(data, 100)
    assert model.trained == [(e, b["id"].tolist()) for e in range(3) for b in list(loader)[:4]]


def test_beyond_the_window_each_epoch_has_every_row(data, tmp_path, recwarn):
    model, _ = fit(tmp_path, Loader(data, max_tokens=400, window="10KB"), max_epochs=4)
    assert model.rows_by_epoch() == [ROWS] * 4
    assert not [warning for warning in recwarn if "epochs=," in str(warning.message)]


def test_a_checkpoint_that_any_callback_saves_resumes_and_names_its_revision(data, tmp_path):
    class Saving(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.save_checkpoint(tmp_path / f"{trainer.global_step}.ckpt")

    class Estimating(Counting):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches  # after which Lightning loads no state
            return super().configure_optimizers()

    whole, _ = fit(tmp_path, Loader(data, 200), max_epochs=2, callbacks=[Saving()])
    [record] = torch.load(tmp_path / "2.ckpt")["shardmill"]["data"]
    assert record["revision"] == data.revision
    for step in (2, 3):
        resume = {"ckpt_path": tmp_path / f"{step}.ckpt", "max_epochs": 2}
        resumed, _ = fit(tmp_path, Loader(data, 200), model=Estimating(), **resume)
        assert resumed.trained == whole.trained[step:]


def test_a_callback_that_is_passed_is_the_only_one(data, tmp_path):
    own = FollowLoader(carry_on=True)
    _, trainer = fit(tmp_path, Loader(data, 200), max_steps=1, callbacks=[own])
    assert [each for each in trainer.callbacks if isinstance(each, FollowLoader)] == [own]


def test_other_loaders_are_left_alone(data, tmp_path):
    def train(**settings):
        loader = DataLoader([{"id": row} for row in ROWS], 200)
        return fit(tmp_path, loader, **settings)

    train(max_epochs=1)[1].save_checkpoint(path := tmp_path / "other.ckpt")
    model, trainer = train(max_epochs=2, ckpt_path=path)
    assert model.rows_by_epoch() == [ROWS]
    assert "shardmill" not in torch.load(path)
    assert not any(isinstance(each, FollowLoader) for each in trainer.callbacks)


@pytest.mark.parametrize("when", [{}, {"every_n_train_steps": 1}], ids=["epoch", "step"])
@pytest.mark.parametrize("validates", [False, True])
def test_a_run_resumed_from_any_checkpoint_goes_on_as_an_unbroken_one(
    data, tmp_path, when, validates
):
    def loaders():
        return [Loader(data, 200), *[Loader(data, 200, shuffle=False)] * validates]

    saving = ModelCheckpoint(tmp_path / "saved", "{step}", save_top_k=-1, **when)
    whole, _ = fit(tmp_path, *loaders(), max_epochs=3, callbacks=[saving])

    saved = sorted((tmp_path / "saved").iterdir())
    assert len(saved) == (9 if when else 3)
    for path in saved:
        resumed, _ = fit(tmp_path, *loaders(), max_epochs=3, ckpt_path=path)
        assert resumed.trained == whole.trained[int(path.stem.removeprefix("step=")) :]
        assert all(sorted(rows) == ROWS for rows in resumed.validated)
