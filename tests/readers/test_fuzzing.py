"""A damaged file gives the rows that it holds, bad records, or an Error that names it."""

import gzip
import io
import json
import lzma
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.base.errors import Error
from shardmill.readers.text.decoding import not_utf8
from tests.readers import samples
from tests.readers.reading import read_all

ROUNDS = 80
TABLE = pa.table(
    {
        "ids": [[1, 2], None, [3]] * 9,
        "text": ["é", "bc", None] * 9,
        "word": pa.array(["a", "b", "a"] * 9).dictionary_encode(),
        "nest": [{"a": [["x"]]}, None, {"a": []}] * 9,
    }
)
CSV = b'A title\n\na,b\n1,"x ""y""\r\nz"\n' + b"2,\xc3\xa9\n" * 9
RECORD = b'{"a": [1, 2.5], "b": {"c": "\\u00e9\\""}, "d": null}'
ARRAY = np.arange(12, dtype="f4").reshape(3, 2, 2)
SAMPLE = {"0.cls": "1", "0.json": RECORD, "0.npy": samples.npy(ARRAY), "0.txt": "é"}


def pt():
    import torch

    return samples.written(lambda out: torch.save({"x": torch.ones(3, 2), "y": [1, 2, 3]}, out))


FILES = {
    "a.csv": lambda: CSV,
    "wide.csv": lambda: CSV.decode().replace(",", "; ").encode("utf-16"),
    "a.txt": lambda: CSV,
    "a.jsonl": lambda: (RECORD + b"\n") * 20,
    "a.json": lambda: b"[" + b",".join([RECORD] * 20) + b"]",
    "object.json": lambda: RECORD,
    "a.parquet": lambda: samples.parquet(TABLE, compression="none"),
    "a.arrow": lambda: samples.arrow(TABLE),
    "stream.arrow": lambda: samples.arrow(TABLE, pa.ipc.new_stream),
    "a.npy": lambda: samples.npy(ARRAY),
    "fortran.npy": lambda: samples.npy(np.asfortranarray(ARRAY)),
    "a.npz": lambda: samples.npz(x=ARRAY, y=["a", "b", "c"]),
    "a.idx": lambda: samples.idx(ARRAY),
    "a.pt": pt,
    "a.zip": lambda: samples.zip_of({"a/b.csv": CSV, "a/c.txt": CSV}),
    "a.tar": lambda: samples.tar_of({"é" * 60 + ".csv": CSV})[:3072],
    "samples.tar": lambda: samples.tar_of(SAMPLE)[:5120],
    "a.csv.gz": lambda: gzip.compress(CSV, mtime=0),
    "a.csv.xz": lambda: lzma.compress(CSV),
    "a.csv.zst": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "cifar": lambda: samples.cifar(np.zeros((0, 3072), "u1"), 4, labels=[]),
    "coco.json": lambda: samples.coco().encode(),
}
FORMATS = {"cifar": "cifar", "coco.json": "coco"}
INSERTS = [b"\0", b"\xff\xff\xff\x7f", b"\xff" * 8, b'"', b"[", b"{}", b"\n", b"-", b"9" * 20]


def damage(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, piece = rng.randrange(len(content) + 1), rng.choice([*INSERTS, rng.randbytes(1)] * 2)
        match rng.randrange(8):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + rng.randrange(9)]
            case 2:
                content[at:at] = piece
            case 3 | 4:
                content[at : at + len(piece)] = piece
            case _:
                content[at : at + 1] = rng.randbytes(1)
    return bytes(content)


def lines_by_python(content):
    lines = (line for line in content.splitlines() if line.strip(b" \t"))
    return [{"text": line.decode()} for line in lines if not not_utf8(line)]


def arrays_by_numpy(content):
    return [{"data": row.ravel().tolist()} for row in np.load(io.BytesIO(content))]


def table_by_arrow(content):
    return pq.read_table(pa.BufferReader(content)).to_pylist()


# What another reader finds in the damaged file.
ORACLES = {
    "a.txt": lines_by_python,
    "a.jsonl": lambda content: list(map(json.loads, filter(bytes.strip, content.splitlines()))),
    "a.json": lambda content: json.loads(re.sub(rb",\s*\]\s*$", b"]", content)),
    "a.parquet": table_by_arrow,
    "a.arrow": lambda content: pa.ipc.open_file(content).read_all().to_pylist(),
    "stream.arrow": lambda content: pa.ipc.open_stream(content).read_all().to_pylist(),
    "a.npy": arrays_by_numpy,
    "fortran.npy": arrays_by_numpy,
}
CHECKSUMMED = ("a.csv.gz", "a.csv.xz")


def comparable(value):
    """Without absent fields, and with NaN equal to itself."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(comparable, value))
    return "NaN" if value != value else value


def outcome(folder, files, name, chunk):
    """The rows, their places and the bad records; or None if the file is refused by name."""
    try:
        result = read_all(folder, files, format=FORMATS.get(name), chunk=chunk)
    except Error as error:
        assert name in str(error)
        return None
    assert all(name in place for place in result.places)
    return comparable(result.rows), result.places, result.bad


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_damage_is_refused_or_read_as_others_read_it(tmp_path, name):
    original, rng = FILES[name](), random.Random(name)
    beside = {"a.png": b"a", "b.png": b"b"} if name == "coco.json" else {}
    whole = outcome(tmp_path, {name: original, **beside}, name, 1 << 20)
    assert (whole[0] or name == "cifar") and not whole[2]
    for _ in range(ROUNDS):
        content = damage(original, rng)
        small, large = (
            outcome(tmp_path, {name: content, **beside}, name, n) for n in (200, 1 << 20)
        )
        assert small == large
        rows, _, bad = large or ([], [], [])
        if rows and not bad and name in ORACLES:
            assert rows == comparable(ORACLES[name](content))
        if rows and not bad and name in CHECKSUMMED:
            assert rows == whole[0]
