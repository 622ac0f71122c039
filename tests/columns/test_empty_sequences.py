"""Empty rows, which do not tell whether a sequence's steps are numbers or vectors."""

import json

import pyarrow as pa
import pytest

from shardmill import Dataset, Loader
from tests.building import build

COLUMNS = {"x": {"type": "sequence", "dtype": "float32"}}


def lines(*values):
    return "".join(json.dumps({"x": value}) + "\n" for value in values)


@pytest.mark.parametrize("steps", [[[1, 2], [3, 4], [5, 6]], [1, 2, 3]])
@pytest.mark.parametrize("is_apart", [False, True])
def test_the_first_step_gives_the_shape(tmp_path, steps, is_apart):
    apart = {"a.jsonl": lines([]), "b.jsonl": lines(steps)}
    files = apart if is_apart else {"a.jsonl": lines([], steps)}
    data = Dataset(build(tmp_path, files, columns=COLUMNS))
    assert sorted(row["x"] for row in data) == [[], steps]
    (batch,) = Loader(data, batch_size=2)
    assert batch["x"].numpy().dtype == "float32"
    assert batch["x"][batch["x_mask"]].tolist() == steps


def test_a_column_without_a_step_keeps_its_dtype(tmp_path):
    data = Dataset(build(tmp_path, {"a.jsonl": lines([], [])}, columns=COLUMNS))
    assert data.to_arrow()["x"].type == pa.list_(pa.float32())
    (batch,) = Loader(data, batch_size=2)
    assert batch["x_length"].tolist() == [0, 0]


def test_a_split_without_a_step_takes_the_shape_of_the_others(tmp_path):
    files = {"a.jsonl": lines([[1, 2]]), "b.jsonl": lines([])}
    sources = {"train": [{"url": "raw/a.jsonl"}], "test": [{"url": "raw/b.jsonl"}]}
    root = build(tmp_path, files, columns=COLUMNS, sources=sources)
    (batch,) = Loader(Dataset(root, "test"), batch_size=1)
    assert (batch["x_length"].tolist(), batch["x"].shape[2:]) == ([0], (2,))
