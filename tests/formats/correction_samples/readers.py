"""Samples of the formats, and of how files are grouped and their types inferred."""

import bz2
import datetime
import gzip
import json
import lzma
import pickle

import numpy as np
import pyarrow as pa
import torch

from tests.formats.correction_samples.sample import Sample, jsonl, png
from tests.readers.samples import (
    arrow,
    cifar,
    coco,
    idx,
    npy,
    npz,
    parquet,
    tar_of,
    wav,
    written,
    xlsx,
    zip_of,
)

PIXELS = (np.arange(2 * 3072) % 251).reshape(2, 3072).astype("u1")
GRID = np.arange(12).reshape(3, 2, 2)
MEMBERS = {
    "top/train/a.csv": "id,text\n1,one\n",
    "top/train/b.jsonl.gz": gzip.compress(b'{"id": 2, "text": "two"}\n'),
    "top/train/inner.zip": zip_of({"é.csv": "id,text\n3,three\n"}),
    "top/train/._a.csv": "\0\5",
    "top/other/c.csv": "id,text\n4,four\n",
}
TWO_PNGS = [
    {"id": id, "file_name": name, "width": 2, "height": 1}
    for id, name in ((9, "a.png"), (4, "b.png"))
]
CLASS_FOLDERS = {"top/cat/1.png": png(1), "top/dog/wild/1.png": png(2), "top/README": "About"}


def read(files, format=None, **options):
    return Sample(files, {"options": options} | ({"format": format} if format else {}))


def pt(value):
    return written(lambda buffer: torch.save(value, buffer))


def typed_table():
    """The types of a columnar file, and the features that `datasets` notes in one."""
    tensors = np.arange(8, dtype="f4").reshape(2, 2, 2)
    features = {
        "kind": {"_type": "ClassLabel", "names": ["no", "yes"]},
        "tags": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["O", "B"]}},
        "photo": {"_type": "Image"},
    }
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "share": pa.array([0.1, float("nan")], pa.float32()),
        "word": pa.array(["b", "a"]).dictionary_encode(),
        "long": pa.array(["é", ""], pa.large_string()),
        "raw": [b"\0\xff", None],
        "day": [datetime.date(2024, 2, 29), None],
        "time": pa.array([1_700_000_000_123, 0], pa.timestamp("ms")),
        "nested": [{"a": [1, 2], "b": None}, None],
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "kind": [1, 0],
        "tags": [[0, 1], []],
        "photo": [{"bytes": png(n), "path": None} for n in (1, 2)],
    }
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


SAMPLES = {
    "grouping": [
        read({
            "year=2024/kind=a%20b/part-0.csv": "id\n1\n",
            "year=__HIVE_DEFAULT_PARTITION__/kind=c/part-0.csv": "id\n2\n",
            "a.csv": "id\n3\n", "a.csv.gz": gzip.compress(b"id\n3\n"),
            "b.csv.bz2": bz2.compress(b"id\n4\n"), "c.csv.xz": lzma.compress(b"id\n5\n"),
            "_temporary/0/part-1.csv": "id\n6\n", "a.csv.bak": "id\n7\n",
            ".hidden.csv": "id\n8\n", "_SUCCESS": "", "README.md": "About",
            "delta/old.parquet": {"id": [9]}, "delta/new.parquet": {"id": [10]},
            f"delta/_delta_log/{0:020}.json": jsonl({"add": {"path": "old.parquet"}}),
            f"delta/_delta_log/{1:020}.json": jsonl(
                {"remove": {"path": "old.parquet"}}, {"add": {"path": "new.parquet"}}
            ),
        }),
        read({"x_0.npy": npy(GRID), "y_0.npy": npy([2, 0, 1])}),
        read({"images/7.png": png(1), "masks/7.png": png(2), "labels/7.txt": "0 0.5"}),
        read({"metadata.csv": "file_name,text\nb/1.png,two\n0.png,one\n", "a/0.png": png(1),
              "b/1.png": png(2)}),
        Sample(
            {"de/1.txt": "eins\n\ndrei\n", "en/1.txt": "one\ntwo\rtoo\nthree\n"},
            {"files": {"de": "raw/de/*", "en": "raw/en/*"}},
        ),
    ],
    "types": [
        read({
            "a.csv": "whole,mixed,zeros,word,Big Name,gaps,huge,signed,flag\n"
            "1,1,007,NA,x,,9007199254740993,+44,true\n-2,2.5e3,1,3,y,4,0.5,5,false\n",
            "b.parquet": {"whole": pa.array([3], pa.int8()), "big_name": ["z"], "own": [[1.5]]},
            "c.jsonl": jsonl({"mixed": 4, "own": [2], "nested": {"a": 1}}, {"nested": {"b": "x"}}),
        }),
    ],
    "layout: plain": [
        read({
            "year=2024/a.csv": "id\n1\n", "_temporary/c.csv": "id\n3\n",
            "b.csv": "id\n2\n", "b.csv.gz": gzip.compress(b"id\n2\n"),
            "x.npy": npy([4]), "y.npy": npy([5]), "d.tsv": "id\n6\n",
        }, layout="plain", members=["*.csv*", "*.npy"]),
        read({"0.tar": tar_of({"a.b.png": png(1), "a.b.cls": "1"})}, "webdataset", layout="plain"),
    ],
    "arrow": [
        read({"a.arrow": arrow(typed_table()), "b.arrow": arrow(typed_table(), pa.ipc.new_stream)}),
    ],
    "audio": [
        read({"yes/1.wav": wav([1, -2]), "no/near/1.wav": wav([3])}),
        read({"a.wav": wav(range(16)), "metadata.csv": "file_name,start,end\na.wav,0.001,0.0015"}),
    ],
    "cifar": [
        read({
            "data_batch_1": cifar(PIXELS, labels=[0, 2]),
            "data_batch_2.bin": b"\1" + PIXELS[0].tobytes(),
            "batches.meta": pickle.dumps({"label_names": ["plane", "car", "bird"]}),
        }, "cifar"),
        read({"train": cifar(PIXELS, fine_labels=[5, 1], coarse_labels=[0, 1])}, "cifar"),
    ],
    "coco": [
        read({"a.json": coco(images=TWO_PNGS), "val/a.png": png(1), "val/b.png": png(2)}, "coco"),
        read({
            "a.json": coco(
                images=TWO_PNGS,
                annotations=[{"image_id": 4, "caption": "B", "keypoints": [1, 2, 0]}],
            ),
            "a.png": png(1), "b.png": png(2),
        }, "coco"),
    ],
    "csv": [
        read({
            "a.csv": '\ufeffid,text\r\n1,"a ""b"", c\r\nd"\r\n\r\n2, spaced \r\n3,\r\n4,5" nail',
            "b.csv": "Report\n\n# made by hand\nid;text;size\n5;x;1,5\n6;y;-2,25\n;;\n",
            "c.csv": "id|text\r7|é\r".encode("utf-16"),
            "d.csv": ",text,\n0,p,\n",
            "e.csv": "text,id\nq,8\nr,9\nTotal,17\n",
        }),
        read(
            {"a.csv": "skip\n1:'caf\xe9: \\'x\\''\n".encode("cp1252")},
            encoding="cp1252", delimiter=":", quote="'", escape="backslash", skip_lines=1,
            column_names=["id", "text"],
        ),
    ],
    "idx": [
        read({
            "train-images-idx3-ubyte.gz": gzip.compress(idx(GRID.astype("u1"))),
            "train-labels-idx1-ubyte": idx(np.array([2, 0, 1], "u1")),
        }),
        read({"a.idx": idx(GRID.astype("f4") / 4)}),
    ],
    "bytes": [
        read({"run/1.mp4": b"\0\1", "sit/1.json.gz": b"\x1f\x8b?"}, format="bytes"),
        read({"metadata.csv": "file_name,n\na.avi,1\n", "a.avi": b"\2"}, format="bytes"),
    ],
    "image": [
        read({"cat/1.png": png(1), "dog/wild/1.PNG": png(2), "dog/Thumbs.db": "?"}),
        read({"3_ann.png": png(1)}, name_pattern=r"(?P<label>\d)_(?P<by>\w+)", file_column="file"),
        read({"cat/ann.png": png(1)}, name_pattern=r"(?P<by>\w+)"),
    ],
    "json": [
        read({
            "a.json": '[{"id": 1, "day": "2024-01-02", "in": {"a": [1, 2.5]}},\n{"id": 2}]',
            "b.json": '{"id": 3, "text": "\\u00e9\\n"}',
        }),
        read({"a.json": '{"n": 2, "to": {"rows": [["a", "b"], [1, "x"]]}}'}, field="to.rows",
             header=True),
    ],
    "jsonl": [
        read({
            "a.jsonl": '\ufeff{"n": 1, "big": 18446744073709551615, "day": "2024-01-02"}\r\n\n'
            '{"n": 0.5, "in": {"a": [null, {"b": true}]}, "text": "\\ud83d\\ude00"}\n'
            '{"n": NaN, "in": null, "tags": []}',
        }),
        read({"a.jsonl": '[1, "x"]\n[2, "y"]\n'}, column_names=["id", "text"]),
    ],
    "npy": [
        read({"a.npy": npy(GRID.astype(">i2")), "b.npy": npy(np.asfortranarray(GRID, "i2"))}),
        read({"a.npy": npy(np.array([(1, 0.5, "é")], [("n", "u1"), ("x", "f2"), ("s", "U2")]))}),
    ],
    "npz": [read({"a.npz": npz(x=GRID / 8, y=[True, False, True], name=list("abc"), scale=2)})],
    "parquet": [
        read({"a.parquet": parquet(typed_table(), row_group_size=1)}),
        read({"a.parquet": parquet(
            pa.table({"time": [datetime.datetime(9999, 12, 31, 1, 2, 3, 4)]}),
            use_deprecated_int96_timestamps=True,
        )}),
    ],
    "pt": [
        read({
            "a.pt": pt((torch.tensor(GRID).bfloat16(), torch.tensor([2, 0, 1]))),
            "b.pt": pt({"ids": [torch.arange(2), torch.arange(3)], "y": [4, 5], "epoch": 1}),
            "c.pt": pt([{"y": 6, "name": "six"}]),
            "d.pt": pt(torch.tensor([0.5])),
        }),
    ],
    "tar": [
        read({"a.tar.gz": gzip.compress(tar_of(MEMBERS))}, members=["train/*"]),
        read({"a.tar": tar_of(CLASS_FOLDERS, links={"top/cat/2.png": "1.png"})}),
    ],
    "text": [
        read({"a.txt": "\ufeffone\r\n\r\n two \rthree\n \nfour", "b.md": "é\n".encode("utf-16")}),
        read({"a.txt": "title\na\rb\nc\n\n\nd\n"}, unit="paragraph", skip_lines=1, line_end="lf"),
        read({"good/a.txt": "a\r\n\nb\n", "bad/a.txt": "c"}, unit="file"),
        read({"good/ann.txt": "a"}, unit="file", name_pattern=r"(?P<by>\w+)"),
    ],
    "tsv": [
        read({"a.tsv": 'id\ttext\n1\ta "b", c\n2\t\n', "b.tsv": 'id\ttext\n3\t"a\tb"\n'}),
        read({"a.tsv": "1\ta\\tb\\\\\n2\t\\N\n"}, quote="none", escape="backslash", header=False),
    ],
    "webdataset": [
        read({"0.tar": tar_of({
            f"s/{n}.{suffix}": content
            for n in (1, 2)
            for suffix, content in {
                "png": png(n), "mask.png": png(9), "cls": f"{n}\n", "txt": "é\n",
                "json": json.dumps({"w": n}), "npy": npy(GRID[n]), "wav": wav([n]), "bin": "?",
            }.items()
        })}),
        read({"a.b.png": png(1), "a.b.cls": "cat", "a.c.png": png(2), "a.c.cls": "dog"}),
    ],
    "xlsx": [
        read({"a.xlsx": xlsx(Sales=[
            ["Report"], [], ["shop", "day", "price", "open"],
            ["a", datetime.date(2024, 2, 29), 0.1, True], ["b\nc", None, 2], ["Total", None, 2.1],
        ])}),
    ],
    "zip": [
        read({"a.zip": zip_of(MEMBERS)}, members=["train/*"]),
        read({"a.zip": zip_of(CLASS_FOLDERS)}),
    ],
}  # fmt: skip
