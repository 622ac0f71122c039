import subprocess
import sys
from pathlib import Path

import pytest
import torch

import shardmill
import shardmill.kinds
from shardmill.kinds.table import KINDS
from tests.building import build

TIMES = {"a.csv": "id,time\n0,1h30m\n1,45s\n2,2\n3,\n"}
COLUMNS = {"time": {"type": "duration", "unit": "m", "missing": 0, "dtype": "int32"}}


@pytest.fixture
def with_duration(monkeypatch):
    """As if duration.py lay in the package, and had its line in the table."""
    folders = [*shardmill.kinds.__path__, str(Path(__file__).parent)]
    monkeypatch.setattr(shardmill.kinds, "__path__", folders)
    monkeypatch.setitem(KINDS, "duration", "duration.Duration")


@pytest.mark.usefixtures("with_duration")
def test_a_kind_of_one_file_is_built_batched_and_shown(tmp_path):
    data = shardmill.Dataset(build(tmp_path, TIMES, columns=COLUMNS))
    assert {row["id"]: row["time"] for row in data} == {0: 5400, 1: 45, 2: 120, 3: 0}
    [batch] = shardmill.Loader(data, batch_size=4)
    assert batch["time"].dtype == torch.int32
    assert "duration int32" in repr(data) and "1:30:00" in data._repr_html_()

    del KINDS["duration"]  # a release from before the kind reads what it is stored as
    assert "5400" in data._repr_html_()


@pytest.mark.usefixtures("with_duration")
def test_a_kind_of_one_file_has_its_keys_and_values_checked(tmp_path):
    with pytest.raises(shardmill.Error, match=r"time.units: unknown key. Did you mean 'unit'"):
        build(tmp_path / "key", TIMES, columns={"time": {"type": "duration", "units": "m"}})
    with pytest.raises(shardmill.Error, match=r"line 3: duration column 'time': it is not a dur"):
        build(tmp_path / "value", {"a.csv": "id,time\n0,1h\n1,soon\n"}, columns=COLUMNS)


@pytest.mark.usefixtures("with_duration")
def test_a_kind_of_any_stored_type_is_shaped_and_compared_by_what_it_converts(
    tmp_path, monkeypatch
):
    expected = {
        "number": [2, 383],
        "tensor": [[0, 0, 2], [255, 0, 128]],
        "sequence": [[[2, 1]], [[255, 1], [128, 1]]],
        "text": ["0-0-2", "255-0-128"],
        "label": [0, 1],
        "json": [{"red": 0}, {"red": 255}],
        "bytes": [b"\0\0\2", b"\xff\0\x80"],
    }
    for name in expected:
        monkeypatch.setitem(KINDS, f"colour_{name}", f"own_conversions.{name.title()}")
    lines = [
        expected,
        *([cell] * len(expected) for cell in ("none", "#ff0080", "#FF0080", "#000002")),
    ]
    root = build(
        tmp_path,
        {"a.csv": "".join(",".join(line) + "\n" for line in lines)},
        columns={name: {"type": f"colour_{name}"} for name in expected},
        rows={"dedup": True, "max_bad": 1},
    )
    rows = sorted(shardmill.Dataset(root), key=lambda row: row["number"])
    for name, values in expected.items():
        found = [row[name] for row in rows]
        assert [v.tolist() if hasattr(v, "tolist") else v for v in found] == values


def test_no_kind_makes_reading_params_import_numpy_or_arrow():
    code = """if True:
        import sys, shardmill.params.parser
        from shardmill.kinds.table import KINDS, kind_named
        list(map(kind_named, KINDS))
        print(*{"numpy", "pyarrow"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
