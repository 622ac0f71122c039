import pickle
import subprocess
import sys

import pytest
from torch.utils.data import DataLoader

from shardmill import Dataset, Error, Loader, Mix
from tests.loading.datasets import dataset, ids, numbered, plain


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("epochs"), numbered(range(1500)))


def lengths(loader, epochs):
    return [loader.set_epoch(epoch) or len(loader) for epoch in range(epochs)]


@pytest.mark.parametrize(
    "sizing", [{"max_tokens": 200}, {"batch_size": 1, "pack": 41}, {"batch_size": 3, "pack": 50}]
)
def test_epochs_get_the_length_of_the_longest_and_keep_every_row(data, sizing):
    natural = lengths(Loader(data, window="20KB", **sizing), 6)
    assert len(set(natural)) > 1

    loader = Loader(data, window="20KB", epochs=6, **sizing)

    for _ in range(6):
        batches = list(loader)
        assert len(batches) == max(natural)
        assert sorted(ids(batches)) == list(range(1500))


@pytest.mark.parametrize("drop_last", [False, True])
def test_cut_epochs_of_a_mix_get_one_length(data, drop_last):
    mix = Mix([data], rows=400)
    sizing = {"batch_size": 1, "pack": 16, "cut": True, "drop_last": drop_last}
    assert len(set(lengths(Loader(mix, **sizing), 4))) > 1
    loader = Loader(mix, epochs=4, **sizing)
    assert len({len(list(loader)) for _ in range(4)}) == 1


@pytest.mark.parametrize("rows", [23, 24], ids=["other rows each epoch", "the same rows"])
def test_epochs_keep_one_length_where_drop_last_cannot_always_divide_the_last_batches(data, rows):
    mix, uneven = Mix([data.select(range(24))], rows=rows), 0
    for world_size in (3, 4, 5):
        settings = {"max_tokens": 45, "drop_last": True, "epochs": 4, "world_size": world_size}
        ranks = [Loader(mix, rank=rank, **settings) for rank in range(world_size)]
        # The state of a release that kept each epoch's last step wherever it could.
        earlier = Loader(mix, rank=0, **settings)
        earlier.load_state_dict(earlier.state_dict() | {"drops_surplus": False})
        natural = lengths(earlier, 4)
        uneven += len(set(natural)) > 1
        for _ in range(4):
            dropped, seen, states = ranks[0].rows_dropped, [], []
            for step in zip(*ranks, strict=True):
                assert all(len(batch["id"]) for batch in step)
                seen.append(step)
                states.append(ranks[0].state_dict())
            assert len(seen) == min(natural)
            assert len({row for step in seen for row in ids(step)}) + dropped == rows
            for left in range(1, min(len(seen), 3)):
                resumed = Loader(mix, rank=0, **settings)
                resumed.load_state_dict(states[-left - 1])
                assert plain(resumed) == plain(step[0] for step in seen[-left:])
    assert uneven


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_loader_in_a_dataloader_is_refused(data, batch_size):
    with pytest.raises(Error, match="Loop over the Loader itself"):
        next(iter(DataLoader(Loader(data, 8), batch_size)))


def test_a_state_names_epochs_only_where_they_change_the_batches(data):
    settings = {"max_tokens": 200, "window": "20KB"}
    loader = Loader(data, epochs=6, **settings)
    next(iter(loader))
    resumed = pickle.loads(pickle.dumps(Loader(data, epochs=6, **settings)))
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(Error, match="epochs=6"):
        Loader(data, **settings).load_state_dict(loader.state_dict())
    assert plain(resumed) == plain(loader)
    assert Loader(data, 8, epochs=6).state_dict() == Loader(data, 8).state_dict()


def test_a_loader_shows_its_data_settings_and_place(data):
    loader = Loader(data, 100, seed=3, rank=1, world_size=3)
    next(iter(loader))
    place = "epoch 0, 4 of 5 steps to come, rank 1 of 3"
    assert repr(loader) == f"<Loader of {data!r}: batch_size=100, seed=3; {place}>"


def test_data_in_memory_is_no_project():
    with pytest.raises(Error, match=r"not dict.*shardmill\.build"):
        Dataset({"x": [1]})


@pytest.mark.parametrize("settings", ["window='20KB'", "transform=dict, num_workers=1"])
def test_a_pass_that_is_still_open_at_exit_ends_quietly(data, settings):
    project = data.record()["project"]
    code = f"""
import shardmill
batches = iter(shardmill.Loader(shardmill.Dataset({project!r}), 8, {settings}))
next(batches)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
