"""Data whose shape, and not its size, would take the memory."""

import json
import subprocess
import sys

import pytest

from shardmill.project import STAGES
from tests.building import build
from tests.shards.stored import Watching, catalog, digests, rows, shuffled

ALLOWED_BYTES = 256_000_000 + 200_000_000  # the budget, and Python with its libraries
RESHUFFLE = """
import sys
from pathlib import Path
from shardmill.cli.main import main
sys.argv[1:] = ["stage", "reshuffle"]
assert not main()
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def wide(count, width):
    lines = [range(width), *([row * 31 + n for n in range(width)] for row in range(count))]
    return "c" + "".join(
        (",c", ",")[n > 0].join(map(str, line)) + "\n" for n, line in enumerate(lines)
    )


def own_keys(count):
    return "".join(json.dumps({"m": {f"k{row}": row}}) + "\n" for row in range(count))


@pytest.mark.parametrize(("count", "width"), [(200, 1000), (500, 200), (500, 32), (100, 60)])
def test_a_wide_table_is_not_stored_as_mostly_headers(tmp_path, count, width):
    root, last = shuffled(tmp_path, {"a.csv": wide(count, width)}), width - 1
    size = sum(shard.size for shard in catalog(root).splits["train"].shards)
    assert size < 1.5 * count * width * 8
    assert sorted(row[f"c{last}"] for row in rows(root)) == [n * 31 + last for n in range(count)]


def test_the_summary_of_a_wide_table_gives_each_type_with_its_first_columns(tmp_path):
    table = {f"n{n}": [n] for n in range(100)} | {f"y{n}": ["a"] for n in range(22)}
    labels = {f"y{n}": {"type": "label"} for n in range(22)}
    root = build(tmp_path, {"a.parquet": table}, STAGES[:2], columns=labels)
    lines = Watching(root).reshuffle().splitlines()
    assert lines[1:4] == [
        "columns: 122",
        "  number int64: n0, n1, n2 and 97 more",
        "  label: y0, y1, y2 and 19 more",
    ]
    assert lines[24:] == ["classes in 2 more column(s)"]


def test_keys_that_are_data_give_the_same_shards_under_any_budget(tmp_path):
    files = {"a.jsonl": own_keys(80), **{f"{n}.jsonl": f'{{"f{n}": {n}}}' for n in range(12)}}
    small, large = (shuffled(tmp_path / m, files, runtime={"memory": m}) for m in ("300kB", "1GB"))
    assert digests(small) == digests(large)
    found = [
        item for row in rows(small) for item in (row["m"] or {}).items() if item[1] is not None
    ]
    assert sorted(found) == sorted((f"k{row}", row) for row in range(80))


SHAPES = {
    "keys": lambda: ({"a.jsonl": own_keys(2000)}, {}, 2000),
    "classes": lambda: (
        {"a.csv": "y\n" + "".join(f"c{n}\n" for n in range(10**6))},
        {"y": {"type": "label"}},
        10**6,
    ),
    "record": lambda: ({"a.csv": f"t,l\na,b\n{'x' * 80_000_000},c\nd,e\n"}, {}, 3),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("shape", SHAPES)
def test_memory_follows_the_budget(tmp_path, shape):
    files, columns, count = SHAPES[shape]()
    root = build(tmp_path, files, STAGES[:2], columns=columns, runtime={"memory": "256MB"})
    command = [sys.executable, "-c", RESHUFFLE]
    done = subprocess.run(command, cwd=root, capture_output=True, check=True)
    assert int(done.stdout.split()[-1]) * 1024 < ALLOWED_BYTES
    assert catalog(root).splits["train"].rows == count
