"""Peak memory, measured in a process of its own."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.readers import samples

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# A reader and its allocator take up to 70 MB, whatever the size of the file.
ROWS, WIDTH = 240_000, 1000
MEASURE = """
import json, resource, sys
from pathlib import Path
import pyarrow.compute, pyarrow.csv, pyarrow.json, pyarrow.parquet
from shardmill.base.errors import Error
from tests.readers.reading import records

def status(key):
    return int(Path("/proc/self/status").read_text().split(key)[1].split()[0]) * 1024

path = Path(sys.argv[1])
if path.suffix == ".pt":
    import torch
cap = status("VmSize:") + 3_000_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
before = peak = status("VmRSS:")
outcome = 0
try:
    for chunk in records(path.parent, {path.name: None}, chunk=1_000_000):
        outcome += chunk.rows.num_rows
        peak = max(peak, status("VmRSS:"))
except Error as error:
    outcome = str(error)
print(json.dumps([outcome, peak - before]))
"""


def measure(path):
    done = subprocess.run([sys.executable, "-c", MEASURE, path], capture_output=True, check=True)
    return json.loads(done.stdout)


def write_large(path):
    """240 MB in a single row group, record batch, array or JSON document."""
    values = np.random.default_rng(0).integers(97, 123, (ROWS, WIDTH), np.uint8)
    text = [row.tobytes() for row in values]
    match path.suffix:
        case ".parquet":
            pq.write_table(pa.table({"t": pa.array(text, pa.string())}), path, row_group_size=ROWS)
        case ".arrow":
            path.write_bytes(samples.arrow(pa.table({"t": pa.array(text, pa.string())})))
        case ".npz":
            np.savez(path, x=values, y=np.arange(ROWS))
        case ".pt":
            import torch

            torch.save({"x": torch.from_numpy(values)}, path)
        case ".csv" | ".txt":
            path.write_bytes(b"t\n" * (path.suffix == ".csv") + b'"%s"\n' % b'"\n"'.join(text))
        case ".jsonl":
            path.write_bytes(b"".join(b'{"t": "%s"}\n' % row for row in text))
        case ".json":
            path.write_bytes(b"[%s]" % b",".join(b'{"t": "%s"}' % row for row in text))


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "npz", "pt", "csv", "txt", "jsonl", "json"])
def test_one_large_file_is_never_held_whole(tmp_path, suffix):
    write_large(tmp_path / f"a.{suffix}")
    rows, growth = measure(tmp_path / f"a.{suffix}")
    assert rows == ROWS and growth < ROWS * WIDTH / 2


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.json.gz", "a.png.gz"])
def test_endless_record_is_refused_under_a_memory_cap(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b'[ "') + gzip.compress(b"a" * 10**7) * 500)
    message, _ = measure(tmp_path / name)
    assert name in message and "limit of 256.0 MB" in message
