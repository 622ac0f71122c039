import gc
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill import Loader
from shardmill.loading.workers import messages, workers
from shardmill.loading.workers.worker_handle import Worker
from tests.building import build
from tests.loading import sample_transforms as samples

ROWS = 300


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    rows = {"n": range(ROWS), "ids": [[n] * (n % 7) + [0] for n in range(ROWS)]}
    rows["word"] = [f"w{n}" for n in range(ROWS)]
    return build(tmp_path_factory.mktemp("workers"), {"rows.parquet": rows})


@pytest.fixture(scope="module")
def data(project):
    return shardmill.Dataset(project)


def plain(batches):
    return [
        {key: (v.dtype, v.tolist()) if torch.is_tensor(v) else v for key, v in batch.items()}
        for batch in batches
    ]


def origin_of(data, n):
    return str(data.trace(data.to_arrow()["n"].to_pylist().index(n)))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def resources():
    gc.collect()
    me = psutil.Process()
    shared = [line for line in me.memory_maps() if "(deleted)" in line.path]
    return len(me.children()), me.num_fds(), threading.active_count(), len(shared)


@pytest.mark.parametrize(("count", "method"), [(1, "fork"), (3, "fork"), (2, "spawn")])
def test_order_and_augmentation_are_the_same_for_any_workers(data, count, method):
    def two_epochs(**how):
        loader = Loader(
            data, max_tokens=40, transform=samples.augment, batch_transform=samples.mix_batch, **how
        )
        return plain([*loader, *loader])

    assert two_epochs(num_workers=count, start_method=method) == two_epochs()


def test_a_transform_that_draws_only_for_some_rows_is_repeatable(data):
    def epoch(count):
        return plain(Loader(data, batch_size=8, transform=samples.augment_some, num_workers=count))

    assert epoch(0) == epoch(2)


def test_a_rows_draws_follow_seed_and_epoch_but_not_its_batch(data):
    def draws(epoch=0, **how):
        loader = Loader(data, transform=samples.augment, **how)
        loader.set_epoch(epoch)
        columns = (zip(b["n"], b["python"], b["numpy"], b["torch"], strict=True) for b in loader)
        return {int(n): tuple(map(float, drawn)) for rows in columns for n, *drawn in rows}

    first = draws(batch_size=7)
    everything = [first, draws(1, batch_size=7), draws(batch_size=7, seed=1)]

    assert first == draws(batch_size=50)
    assert len({x for run in everything for row in run.values() for x in row}) > 9 * ROWS - 5


@pytest.mark.parametrize("count", [0, 1])
def test_the_training_loops_own_randomness_is_left_alone(data, count):
    def draws_after(batches):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        list(batches)
        return samples.draws()

    loader = Loader(data, batch_size=50, transform=samples.augment, num_workers=count)

    assert draws_after(loader) == draws_after([])


@pytest.mark.parametrize("side", ["right", "left"])
def test_rows_come_unpadded_and_an_identity_transform_changes_nothing(data, side):
    def check(row):
        assert row["ids"].tolist() == [row["n"]] * (row["n"] % 7) + [0]
        assert set(row) == {"n", "ids", "word"}
        return row

    how = {"batch_size": 32, "padding": shardmill.Padding(-1, side=side, multiple=4)}

    assert plain(Loader(data, transform=check, num_workers=1, **how)) == plain(Loader(data, **how))


@settings(max_examples=10)
@given(step=st.integers(0, 19), before=st.integers(0, 2), after=st.integers(0, 2))
def test_a_state_ignores_what_was_prefetched(data, step, before, after):
    def loader(count):
        return Loader(data, batch_size=16, transform=samples.augment, num_workers=count)

    whole, first, second = loader(0), loader(before), loader(after)
    expected = plain([*whole, *whole])
    head = plain(islice(first, step))
    second.load_state_dict(first.state_dict())

    assert (head + plain([*second, *second]))[: len(expected)] == expected


def test_workers_outlive_an_epoch_and_a_break(data):
    loader = Loader(data, batch_size=4, batch_transform=samples.tag_with_pid, num_workers=2)

    batches = [*islice(loader, 5), *loader, *loader]

    assert len({batch["pid"] for batch in batches} - {os.getpid()}) == 2
    assert sorted(torch.cat([b["n"] for b in batches]).tolist()) == sorted([*range(ROWS)] * 2)


def test_light_batches_share_messages(data, monkeypatch):
    sizes, submit = [], Worker.submit
    monkeypatch.setattr(
        Worker, "submit", lambda w, items: sizes.append(len(items)) or submit(w, items)
    )

    assert len(list(Loader(data, batch_size=1, num_workers=1))) == sum(sizes) == ROWS
    assert max(sizes) >= 4


def test_workers_run_ahead_as_far_as_prefetch_allows(data, tmp_path):
    def mark(batch):
        (tmp_path / str(int(batch["n"][0]))).touch()
        return batch

    loader = Loader(data, batch_size=1, batch_transform=mark, num_workers=2, prefetch=3)
    batches = iter(loader)
    next(batches)

    wait_until(lambda: len(list(tmp_path.iterdir())) >= 6)
    loader.close()
    assert len(list(tmp_path.iterdir())) == 6


def test_large_batches_and_a_reused_buffer_arrive_intact(data):
    buffer = torch.empty(100_000)

    def fill(batch):
        return batch["n"], buffer.fill_(batch["n"][0])

    batches = list(Loader(data, batch_size=8, batch_transform=fill, num_workers=1))

    assert all((filled == n[0]).all() for n, filled in batches)


@given(
    st.sampled_from(["bool", "uint8", "int64", "float16", ">f4", "U2"]),
    st.lists(st.sampled_from([0, 1, 3, 400]), max_size=2),
    st.booleans(),
)
def test_any_array_survives_a_message(dtype, shape, transposed):
    array = (np.arange(np.prod(shape)) % 97).reshape(shape).astype(dtype)
    array = array.T if transposed else array

    received = messages.unpack(messages.pack({"array": array}))["array"]

    np.testing.assert_array_equal(received, array, strict=True)
    assert received.flags.writeable


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize(
    ("how", "cause"),
    [("raise", "ValueError: no good"), ("picky", "PickyError: code 7"), ("stop", "StopIteration")],
)
def test_an_exception_names_its_row_after_the_batches_before_it(data, count, how, cause):
    order = [batch["n"].tolist() for batch in Loader(data, batch_size=4)]
    bad, delivered = order[60][2], []

    with pytest.raises(shardmill.Error, match=cause) as caught:
        for batch in Loader(
            data, batch_size=4, transform=samples.FailAt(bad, how), num_workers=count
        ):
            delivered.append(batch["n"].tolist())

    assert delivered == order[:60]
    assert origin_of(data, bad) in str(caught.value)
    if count:
        assert "sample_transforms.py" in caught.value.__cause__.__notes__[0]


@pytest.mark.parametrize(
    ("how", "cause", "method"),
    [
        ("exit", "exited with code 3", "fork"),
        ("kill", "killed by signal 9", "fork"),
        pytest.param("kill", "killed by signal 9", "spawn", marks=pytest.mark.slow),
    ],
)
def test_a_death_names_its_row(data, how, cause, method):
    transform = samples.FailAt(123, how)
    loader = Loader(data, batch_size=4, transform=transform, num_workers=2, start_method=method)

    with pytest.raises(shardmill.Error, match=cause) as caught:
        list(loader)

    assert origin_of(data, 123) in str(caught.value)


def test_the_epoch_continues_after_a_worker_is_killed_from_outside(data):
    loader = Loader(data, batch_size=2, batch_transform=samples.tag_with_pid, num_workers=1)
    batches = []

    with pytest.raises(shardmill.Error, match="killed by signal 9"):
        for batch in loader:
            batches.append(batch)
            if len(batches) == 1:
                os.kill(batch["pid"], signal.SIGKILL)
    batches += loader

    assert sorted(torch.cat([batch["n"] for batch in batches]).tolist()) == list(range(ROWS))


@pytest.mark.slow
def test_a_worker_that_cannot_start_is_explained(data):
    transform = samples.FailsToUnpickle()

    with pytest.raises(shardmill.Error, match="while starting"):
        list(Loader(data, batch_size=4, transform=transform, num_workers=1, start_method="spawn"))


@pytest.mark.parametrize("ending", ["close", "drop", "exception", "death", "hang"])
def test_nothing_is_left_behind(data, ending):
    list(Loader(data, batch_size=4))
    before = resources()
    second_batch = list(Loader(data, batch_size=4))[1]
    how = {"exception": "raise", "death": "kill"}.get(ending, ending)
    transform = samples.FailAt(int(second_batch["n"][0]), how)
    loader = Loader(data, batch_size=4, transform=transform, num_workers=2)

    next(iter(loader))
    assert resources() != before or ending == "death"
    if ending in ("exception", "death"):
        with pytest.raises(shardmill.Error):
            list(loader)
    if ending == "close":
        loader.close()
    else:
        del loader

    assert all(now <= then for now, then in zip(resources(), before, strict=True))


@pytest.mark.slow
def test_busy_workers_exit_when_training_is_killed(project):
    script = """
import os, sys, time, shardmill
def hang(batch):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
data = shardmill.Dataset(sys.argv[1])
list(shardmill.Loader(data, batch_size=4, batch_transform=hang, num_workers=2))
"""
    with subprocess.Popen([sys.executable, "-c", script, project], stdout=subprocess.PIPE) as run:
        pids = [int(run.stdout.readline()) for _ in range(2)]
        run.kill()

    wait_until(lambda: not any(map(is_running, pids)))


def test_a_pickled_loader_starts_workers_of_its_own(data):
    loader = Loader(data, batch_size=100, batch_transform=samples.tag_with_pid, num_workers=1)
    first = next(iter(loader))

    copied = list(pickle.loads(pickle.dumps(loader)))

    assert [b["n"].tolist() for b in copied] == [b["n"].tolist() for b in loader]
    assert copied[0]["pid"] != first["pid"]


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine with no GPU")
def test_pin_memory_without_an_accelerator_warns_and_carries_on(data, caplog, monkeypatch):
    monkeypatch.setattr(workers.log, "handlers", [caplog.handler])

    batches = plain(Loader(data, batch_size=64, pin_memory=True))

    assert batches == plain(Loader(data, batch_size=64))
    assert "pin_memory is ignored" in caplog.text


@pytest.mark.parametrize("count", [0, 1])
def test_every_tensor_is_pinned(data, monkeypatch, count):
    is_pinned = torch.Tensor.is_pinned
    if not torch.cuda.is_available():
        pinned = []
        monkeypatch.setattr(workers, "_can_pin", lambda: True)
        monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: None)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: pinned.append(t) or t)
        is_pinned = lambda tensor: any(tensor is other for other in pinned)  # noqa: E731

    def as_pair(batch):
        return {"ids": batch["ids"]}, [batch["n"]]

    loader = Loader(
        data, batch_size=64, batch_transform=as_pair, pin_memory=True, num_workers=count
    )

    assert [is_pinned(x["ids"]) and is_pinned(y[0]) for x, y in loader] == [True] * 5


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"num_workers": -1}, "num_workers is -1"),
        ({"num_workers": "many"}, "num_workers is 'many'"),
        ({"num_workers": 1, "prefetch": 0}, "prefetch is 0"),
        ({"num_workers": 1, "start_method": "spwan"}, "Did you mean 'spawn'"),
        ({"transform": "flip"}, "cannot be called"),
        ({"transform": lambda row: None}, "Return the row as a dict"),
        ({"transform": lambda row: {f"k{row['n']}": 1}}, "same keys for every row"),
        ({"batch_transform": lambda batch: None}, "returned None"),
        ({"batch_transform": lambda batch: batch["nope"]}, "batch of .*rows.parquet.* 5 more"),
        ({"batch_transform": lambda b: threading.Lock(), "num_workers": 1}, "cannot leave"),
        ({"transform": lambda row: row, "num_workers": 1, "start_method": "spawn"}, "top level"),
    ],
)
def test_mistakes_are_explained(data, how, message):
    with pytest.raises(shardmill.Error, match=message):
        list(Loader(data, batch_size=8, **how))
