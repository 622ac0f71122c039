import gc
import resource
import shutil
import subprocess
import sys
import threading
import weakref

import numpy as np
import psutil
import pytest

from shardmill import Dataset, Error, Loader, Mix, Padding
from shardmill.loading import epoch_position
from shardmill.loading.batches import feed, memory, windows
from tests.loading.datasets import check_rows, dataset, ids, numbered, plain, tokens_of

WINDOW = "100kB"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rows")


@pytest.fixture(scope="module")
def data(folder):
    return dataset(folder, numbered(range(3000)), shuffle={"shards": 300})


@pytest.fixture
def reads(data, monkeypatch):
    """The blocks of each read."""
    found, read_blocks = [], data.reader.read_blocks

    def recording(generation, blocks, *rest):
        found.append(blocks)
        return read_blocks(generation, blocks, *rest)

    monkeypatch.setattr(data.reader, "read_blocks", recording)
    return found


@pytest.mark.parametrize(("is_view", "most"), [(False, 140_000), (True, 230_000)])
def test_little_more_than_a_round_is_held_or_two_if_slow_to_read(data, is_view, most, monkeypatch):
    alive = weakref.WeakSet()

    class Watched(feed.Window):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.size = self.slices.sizes(arguments[1].components).sum()
            alive.add(self)

    monkeypatch.setattr(feed, "Window", Watched)
    assert data.reader.blocks(0)["decoded_size"].sum() > 5 * 100_000
    loader = Loader(data.where("id != 5") if is_view else data, 2, window=WINDOW)
    held = [sum(window.size for window in list(alive)) for _ in loader]
    assert 0 < max(held) < most


def test_the_first_batch_waits_for_one_window_and_the_rest_are_read_ahead(data, monkeypatch):
    read_blocks, calls = data.reader.read_blocks, []
    asked_ahead, arrived = threading.Event(), threading.Event()

    def slow_after_the_first(*arguments):
        calls.append(arguments)
        if len(calls) > 1:
            asked_ahead.set()
            assert arrived.wait(60)
        return read_blocks(*arguments)

    monkeypatch.setattr(data.reader, "read_blocks", slow_after_the_first)
    batches = iter(Loader(data, 8, window=WINDOW))
    first = next(batches)
    assert asked_ahead.wait(60)
    arrived.set()
    assert sorted(ids([first, *batches])) == list(range(3000))


def test_data_that_fits_the_window_is_read_once(data, reads):
    loader = Loader(data, max_tokens=4000)
    assert ids(loader) != ids(loader)
    assert len(reads) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 400, "window": WINDOW},
        {"batch_size": 50, "window": WINDOW, "padding": Padding(-1, "left", 8)},
        {"batch_size": 50, "row_ids": True},
        {"batch_size": 4, "pack": 64, "cut": True, "window": WINDOW},
    ],
)
def test_kept_batches_are_the_same_with_lots_reused_memory_and_plans_made_ahead(
    data, settings, monkeypatch
):
    mix = Mix([data.where("id % 3 = 0"), data], [0.6, 0.4], rows=2000)

    def two_epochs():
        loader = Loader(mix, **settings)
        return plain([*loader, *loader])

    expected = two_epochs()
    monkeypatch.setattr(windows, "_LOT_BYTES", 5000)
    monkeypatch.setattr(memory, "_LEAST_BYTES", 1)
    monkeypatch.setattr(epoch_position, "_LEAST_ROWS_AHEAD", 0)
    assert two_epochs() == expected


def test_memory_is_used_again_only_once_nothing_refers_to_it():
    pool = memory.Memory()
    part = pool.take(1 << 22)[5:][:10].reshape(2, 5)
    other = pool.take(1 << 22)
    assert not np.shares_memory(part, other)
    part[:] = 7
    del part
    assert pool.take(3_600_000)[5:15].tolist() == [7] * 10


@pytest.mark.parametrize(("window", "rows"), [("1GB", None), ("1GB", 2000), (WINDOW, None)])
def test_an_epochs_first_batch_is_made_ready_during_the_epoch_before(
    data, window, rows, monkeypatch
):
    monkeypatch.setattr(epoch_position, "_LEAST_ROWS_AHEAD", 0)
    expected = Loader(Mix([data], rows=rows), 8, window=window)
    expected.set_epoch(1)
    first = ids([next(iter(expected))])
    loader = Loader(Mix([data], rows=rows), 8, window=window)
    list(loader)
    len(loader)
    for owner, name in (
        (data.reader, "read_blocks"),
        (feed.Plan, "__init__"),
        (feed.Plan, "_partition"),
    ):
        monkeypatch.setattr(owner, name, None)
    assert ids([next(iter(loader))]) == first


@pytest.mark.slow
def test_the_first_batch_does_not_wait_for_pandas_to_be_imported(data, folder):
    code = f"""if True:
        import sys, shardmill
        data = shardmill.Dataset({str(folder)!r})
        next(iter(shardmill.Loader(data, max_tokens=400, columns=["id", "tokens"])))
        sys.exit("pandas" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_resuming_reads_only_what_is_left(data, reads):
    loader = Loader(data, 8, window=WINDOW)
    loader.load_state_dict({**loader.state_dict(), "batch": len(loader) * 9 // 10})
    assert len(ids(loader)) == 304
    assert sum(map(len, reads)) < 0.25 * len(data.reader.blocks(0))


def test_each_of_four_ranks_reads_about_a_quarter(data, reads):
    for rank in range(4):
        reads.clear()
        assert len(ids(Loader(data, 2, window="400kB", rank=rank, world_size=4))) == 750
        assert len(np.unique(np.concatenate(reads))) < 1.3 * len(data.reader.blocks(0)) / 4


def test_ranks_that_share_lanes_of_remote_data_are_warned_once(data, monkeypatch, caplog):
    ranks = {"window": "400kB", "rank": 1, "world_size": 4}
    next(iter(Loader(data, max_tokens=4000, **ranks)))
    monkeypatch.setattr(type(data.reader), "is_remote", property(lambda _: True))
    next(iter(Loader(data, 2, **ranks)))
    assert not caplog.text
    loader = Loader(data, max_tokens=4000, **ranks)
    assert ids(loader) != ids(loader)
    (warning,) = caplog.messages
    assert "world_size=4 does not divide the window's lanes (1)" in warning


def test_300_shards_need_few_descriptors_and_leave_no_thread(data):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    gc.collect()
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 32, limits[1]))
    try:
        for window in ("1GB", WINDOW):
            assert len(ids(Loader(data, max_tokens=400, window=window))) == 3000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    for thread in threading.enumerate():
        if thread.name.startswith("shardmill-window"):
            thread.join(60)
            assert not thread.is_alive()


def test_after_a_failed_read_the_epoch_goes_on_with_no_row_lost(data, folder, tmp_path):
    copy = shutil.copytree(folder / "data", tmp_path / "data").parent
    shutil.copy(folder / "params.yaml", copy)
    shard = Dataset(copy).shards[150]
    good = shard.read_bytes()
    shard.write_bytes(bytes(len(good)))
    loader, batches = Loader(Dataset(copy), 8, window=WINDOW), []
    with pytest.raises(Error, match=f"{shard.name} is corrupt"):
        batches.extend(loader)
    shard.write_bytes(good)
    assert ids([*batches, *loader]) == ids(Loader(data, 8, window=WINDOW))


@pytest.mark.parametrize("window", ["1GB", "300kB"])
def test_a_new_generation_is_spread_out_and_old_rows_lack_its_new_column(tmp_path, window):
    params = {"index": {"length": "tokens"}}
    dataset(tmp_path, numbered(range(2000)), **params)
    added = numbered(range(2000, 2400)) | {"extra": [[1.5]] * 400}
    grown = dataset(tmp_path, added, "b.parquet", **params)
    assert len(grown.reader.generations) == 2
    loader = Loader(grown, max_tokens=400, window=window)
    assert sum(loader.step_tokens(column="extra")) == 400
    assert sum(loader.step_tokens()) == sum(len(tokens_of(row)) for row in range(2400))
    batches = list(loader)
    for batch in batches:
        check_rows(batch)
        assert batch["extra"].sum(1).tolist() == [
            1.5 * (row >= 2000) for row in batch["id"].tolist()
        ]
    quarters = np.array_split(np.array(ids(batches)) >= 2000, 4)
    assert all(70 < quarter.sum() < 130 for quarter in quarters)
