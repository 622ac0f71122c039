"""A damaged file gives rows, bad records or an Error that names it, and nothing else."""

import gzip
import lzma
import random

import numpy as np
import pyarrow as pa
import pytest

from shardmill.base.errors import Error
from shardmill.readers.reading import Chunk
from tests.readers import samples
from tests.readers.reading import records

ROUNDS = 150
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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_damage_never_crashes(tmp_path, name):
    original, rng = FILES[name](), random.Random(name)
    beside = {"a.png": b"a", "b.png": b"b"} if name == "coco.json" else {}
    for attempt in range(ROUNDS):
        files = {name: damage(original, rng) if attempt else original, **beside}
        try:
            chunk = rng.choice([200, 1 << 20])
            for record in records(tmp_path, files, format=FORMATS.get(name), chunk=chunk):
                if isinstance(record, Chunk) and record.rows.num_rows:
                    record.rows.validate(full=True)
                    assert name in record.place(record.rows.num_rows - 1)
        except Error as error:
            assert attempt and name in str(error)
