"""Every kind of column comes out of a window's buffer as it was put in, however it was stored."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
import torch

from shardmill import Loader, Mix, Padding
from shardmill.loading.batches import buffer, memory, windows
from tests.loading.datasets import dataset, plain

ROWS = 600
PARAMS = {"index": {"length": "tokens"}}


def row(n):
    """Some blocks have no null, and some have only empty lists and texts."""
    length = 0 if n % 3 == 0 else n * 7 % 23
    return {
        "id": n,
        "tokens": [n + place for place in range(length)],
        "flags": [place % 3 == 0 for place in range(length // 2)],
        "steps": [[n / 2, place] for place in range(n % 4)],
        "x": [n, -n, 0.5],
        "score": None if n % 7 == 0 else n / 4,
        "count": None if n % 97 == 0 else n,
        "odd": n % 2 == 1,
        "text": None if n % 5 == 0 else "é" * (n % 4),
        "blob": bytes([n % 256]) * (n % 3) * 300,
        "day": datetime.date(2000, 1, 1) + datetime.timedelta(n),
    }


def table(rows, **types):
    values = pa.Table.from_pylist([row(n) for n in rows])
    types |= {"steps": pa.list_(pa.list_(pa.float64(), 2)), "x": pa.list_(pa.float32(), 3)}
    return {name: values[name].cast(types.get(name, values[name].type)) for name in row(0)}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    def built(name, values, folder=None, **params):
        folder = folder or tmp_path_factory.mktemp(name)
        return folder, dataset(folder, values, f"{name}.parquet", **PARAMS, **params)

    _, whole = built("whole", table(range(ROWS)))
    _, compressed = built("zstd", table(range(ROWS)), shuffle={"compression": "zstd"})
    folder, _ = built("old", table(range(500), tokens=pa.list_(pa.int16()), id=pa.int16()))
    _, grown = built("new", table(range(500, ROWS)), folder)
    assert len(grown.reader.generations) == 2
    return {
        "as stored": whole,
        "compressed": compressed,
        "narrower before": grown,
        "view": whole.where("id % 4 != 1"),
        "repeated": Mix([whole], rows=2 * ROWS + 50),
        "mixed": Mix([whole, compressed.where("id < 300")]),
    }


def check(batch, fill):
    rows = [row(n) for n in batch["id"].tolist()]
    for name in batch.keys() & row(0).keys():
        values = batch[name]
        if f"{name}_mask" in batch:
            mask = batch[f"{name}_mask"]
            assert (values[~mask] == (fill if name == "tokens" else 0)).all()
            values = [
                part.tolist() for part in values[mask].split(batch[f"{name}_length"].tolist())
            ]
        elif torch.is_tensor(values):
            values = [None if v != v else v for v in values.tolist()]
        assert values == [expected[name] for expected in rows], name


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "kind", ["as stored", "compressed", "narrower before", "view", "repeated", "mixed"]
)
@pytest.mark.parametrize("seed", range(4))
def test_kept_batches_hold_the_values_that_were_put_in(stored, kind, seed, monkeypatch):
    random = np.random.default_rng([seed, len(kind)])
    monkeypatch.setattr(memory, "_LEAST_BYTES", 1)
    monkeypatch.setattr(windows, "_LOT_BYTES", 30_000)
    batching = [{"batch_size": 16}, {"max_tokens": 200}, {"batch_size": 3, "pack": 40}][seed % 3]
    fill, side = int(random.choice([0, -1])), str(random.choice(["left", "right"]))
    loader = Loader(
        stored[kind],
        **batching,
        window=str(random.choice(["200kB", "1GB"])),
        padding={"tokens": Padding(fill, side), "steps": Padding(0, side, 4)},
        cast={"count": "float32", "steps": "float32"},
    )
    for batch in (batches := list(loader)):
        check(batch, fill)
    assert sum(len(batch["id"]) for batch in batches) == len(stored[kind])


def test_nested_values_come_as_lists(tmp_path):
    nested = [[{"word": "w" * n}] * (n % 3) for n in range(200)]
    data = dataset(tmp_path, {"id": range(200), "nested": nested})
    for batch in list(Loader(data, 16, window="20kB")):
        assert batch["nested"] == [nested[n] for n in batch["id"].tolist()]


@pytest.mark.parametrize("batching", [{}, {"pack": 40}, {"pack": 8, "cut": True}])
def test_batches_share_no_memory_with_a_window(stored, batching):
    settings = {"batch_size": 1, "cast": {"count": "float32"}, **batching}
    loader, again = Loader(stored["as stored"], **settings), Loader(stored["as stored"], **settings)
    for batch in loader:
        for values in filter(torch.is_tensor, batch.values()):
            values.fill_(1)
    again.set_epoch(1)
    assert str(plain(loader)) == str(plain(again))


def test_blocks_that_are_as_stored_are_not_copied(stored, monkeypatch):
    copied, append = [], buffer.WindowBuffer.append
    monkeypatch.setattr(
        buffer.WindowBuffer,
        "append",
        lambda self, values: copied.append(values.dtype) or append(self, values),
    )
    columns = ["tokens", "flags", "steps", "x", "score", "text", "blob"]
    next(iter(Loader(stored["as stored"], 4, columns=columns)))
    # Flags are stored as bits, and each padded column adds a margin.
    assert [dtype for dtype in copied if dtype.kind != "b"] == [np.uint8] * 3


def test_offsets_hold_when_the_buffer_grows():
    window = buffer.WindowBuffer(memory.Memory(), 10)
    arrays = [np.arange(count) for count in (5, 100_000, 300_000)]
    offsets = list(map(window.append, arrays))
    for offset, array in zip(offsets, arrays, strict=True):
        assert (window.view(offset, len(array), array.dtype) == array).all()
