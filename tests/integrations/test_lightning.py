"""Lightning takes a Loader as it is, with its sanity check, limits and checkpoints on."""

from collections import defaultdict

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from shardmill import Loader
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


def fit(folder, *loaders, ckpt_path=None, **settings):
    model = Counting()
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
    model, _ = fit(tmp_path, Loader(data, max_tokens=400, window="10KB", epochs=4), max_epochs=4)
    assert model.rows_by_epoch() == [ROWS] * 4
    assert not [warning for warning in recwarn if "epochs=," in str(warning.message)]


def test_lengths_that_can_differ_are_told_before_the_first_step(data, tmp_path):
    with pytest.warns(UserWarning, match="Give the Loader epochs="):
        fit(tmp_path, Loader(data, max_tokens=400, window="10KB"), max_steps=1)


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
