"""In either package, any release and with several loaders, a resume is right or refused."""

import pickle
import subprocess
import sys
from collections import Counter

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.utilities import CombinedLoader

from shardmill import Error, Loader, Mix
from shardmill.integrations.lightning import FollowLoader
from tests.loading.datasets import dataset, numbered

ROWS = list(range(60))
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("setups"), numbered(ROWS))


def ids(batch):
    if isinstance(batch, dict) and "id" in batch:
        return batch["id"].tolist()
    if isinstance(batch, dict | list):
        return list(map(ids, batch.values() if isinstance(batch, dict) else batch))
    return batch


def fit(folder, loaders, package=lightning, ckpt_path=None, **settings):
    """Trains. Returns each batch's epoch and ids, and a checkpoint after each batch and epoch.

    With a checkpoint comes the number of batches that its weights have learnt from.
    """
    trained, saved = [], []

    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.learnt = torch.nn.Parameter(torch.zeros(1)), 0

        def training_step(self, batch):
            trained.append((self.current_epoch, ids(batch)))
            return self.weight.sum()

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches  # after which Lightning loads no state
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def on_before_optimizer_step(self, optimizer):
            self.learnt = len(trained)

        def save(self, *_):
            if not ckpt_path:
                self.trainer.save_checkpoint(path := folder / f"{len(saved)}.ckpt")
                saved.append((path, self.learnt))

        on_train_batch_end = on_train_epoch_end = save

    settings = {"max_epochs": 2, "enable_checkpointing": False} | QUIET | settings
    package.Trainer(accelerator="cpu", **settings).fit(Module(), loaders, ckpt_path=ckpt_path)
    return trained, saved


class Numbers:
    """A loader of another library, which has a state too."""

    def __init__(self):
        self.given = self.start = 0

    def __len__(self):
        return 3

    def __iter__(self):
        start, self.start = self.start, 0
        return map(self.give, range(start, 3))

    def give(self, number):
        self.given = number + 1
        return number

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.start = state["given"]


def two(data):
    return {"long": Loader(data, 12), "short": Loader(data, 30, seed=1)}


SETUPS = {
    "pytorch_lightning": (lambda data: Loader(data, 20), {"package": pytorch_lightning}),
    "list of one": (lambda data: [Loader(data, 20)], {}),
    "dict": (two, {}),
    "max_size": (lambda data: CombinedLoader(two(data), "max_size"), {}),
    "min_size": (lambda data: CombinedLoader(two(data), "min_size"), {"max_steps": 99}),
    "limited": (two, {"package": pytorch_lightning, "limit_train_batches": 3}),
    "another library": (lambda data: [Numbers(), Loader(data, 30)], {"accumulate_grad_batches": 1}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("loaders", "settings"), SETUPS.values(), ids=SETUPS)
def test_any_checkpoint_goes_on_as_an_unbroken_run(data, tmp_path, loaders, settings):
    settings = {"accumulate_grad_batches": 2} | settings
    whole, saved = fit(tmp_path, loaders(data), **settings)
    assert {epoch for epoch, _ in whole} == {0, 1}
    for path, learnt in saved:
        assert fit(tmp_path, loaders(data), ckpt_path=path, **settings)[0] == whole[learnt:]


def test_several_loaders_resume_from_what_lightning_saves_by_itself(data, tmp_path):
    whole, saved = fit(tmp_path, two(data))
    for path, learnt in (saved[2], saved[5], saved[8]):
        checkpoint = torch.load(path)
        revisions = [record["data"][0]["revision"] for record in checkpoint.pop("shardmill")]
        assert revisions == [data.revision] * 2
        torch.save(checkpoint, path)
        assert fit(tmp_path, two(data), ckpt_path=path)[0] == whole[learnt:]


def test_beside_another_loader_epochs_of_different_lengths_have_every_row(data, tmp_path):
    mix = Mix([data], tokens=500)
    plain = Loader(mix, 1)
    expected = [(epoch, ids(batch)) for epoch in range(4) for batch in plain]
    first, *later = Counter(epoch for epoch, _ in expected).values()
    assert max(later) > first

    trained, _ = fit(tmp_path, [Loader(mix, 1), ROWS[:2]], max_epochs=4)
    assert [(epoch, batch) for epoch, (batch, _) in trained] == expected


def test_several_loaders_that_cannot_be_followed_are_refused(data, tmp_path):
    _, [(path, _), *_] = fit(tmp_path, two(data), max_steps=1)
    with pytest.raises(Error, match="training Loaders is 2, and this run's is 1"):
        fit(tmp_path, Loader(data, 12), ckpt_path=path)
    with pytest.raises(Error, match="batch_size=30.*train on one Loader"):
        others = [Loader(data, 12), Loader(data, 20, seed=1)]
        fit(tmp_path, others, ckpt_path=path, callbacks=[FollowLoader(carry_on=True)])
    with pytest.raises(Error, match="has no length.*limit_train_batches"):
        fit(tmp_path, [Loader(data, 12), iter(ROWS)], max_steps=9)


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_another_release_trains_but_resumes_no_loader(data, tmp_path, monkeypatch, package):
    with monkeypatch.context() as patch:
        patch.setattr(package, "__version__", "2.60.0")
        _, [(path, _), *_] = fit(tmp_path, ROWS[:2], package, max_epochs=1)
        assert fit(tmp_path, ROWS[:2], package, path)[0][-2:] == [(1, 0), (1, 1)]

        with pytest.warns(UserWarning, match="will not resume here"):
            whole, [(path, learnt), *_] = fit(tmp_path, two(data), package, max_epochs=1)
        with pytest.raises(Error, match=rf'2\.60\.0.*pip install "{package.__name__}==2\.6\.\*"'):
            fit(tmp_path, two(data), package, path)
        with pytest.raises(Error, match="FollowLoader cannot be used"):
            fit(tmp_path, two(data), package, callbacks=[FollowLoader()])
    assert fit(tmp_path, two(data), package, path, max_epochs=1)[0] == whole[learnt:]


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_the_plugin_can_be_sent_to_spawned_processes(package):
    trainer = pickle.loads(pickle.dumps(package.Trainer(accelerator="cpu", **QUIET)))
    [plugin] = [each for each in trainer.callbacks if type(each).__name__ == "FollowByDefault"]
    assert isinstance(plugin, package.Callback)


def test_the_plugin_imports_no_library():
    program = "import sys, shardmill.integrations.lightning_plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"lightning", "numpy", "pyarrow", "pydantic", "torch"} & set(modules)
