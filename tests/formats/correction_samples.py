"""Small builds that show each part of `formats/corrections.py` at work.

No value that they store may depend on a library's version or on the machine. So images are
written by hand, and the tokenizer is a fixed list of words.
"""

import bz2
import datetime
import gzip
import json
import lzma
import pickle
import struct
import zlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import torch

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
)  # fmt: skip


@dataclass
class Sample:
    """The files of raw/, the keys of their entry under `sources`, and the rest of params.yaml."""

    files: dict
    entry: dict = field(default_factory=dict)
    params: dict = field(default_factory=dict)


def read(files, format=None, **options):
    return Sample(files, {"options": options} | ({"format": format} if format else {}))


def converted(files, **columns):
    return Sample(files, params={"columns": columns})


def shaped(files, **rows):
    return Sample(files, params={"rows": rows})


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def png(shade):
    """Two grey pixels, in a block that is stored and not compressed."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    line = bytes([0, shade, 255 - shade])
    stream = b"\x78\x01\x01\x03\x00\xfc\xff" + line + struct.pack(">I", zlib.adler32(line))
    header = struct.pack(">IIBBBBB", 2, 1, 8, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + stream, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def pt(value):
    return written(lambda buffer: torch.save(value, buffer))


def noise(count):
    return [n * n * 7919 % 20011 - 10000 for n in range(count)]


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


def word_tokenizer():
    """A tokenizer's folder. It lies in raw/, where its leading dot keeps it from being data."""
    special = ["[UNK]", "[CLS]", "[SEP]", "<turn>", "<end>"]
    words = [*special, "user", "assistant", "system", "a", "b", "c", "d"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags} for n, token in enumerate(special)
        ],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordLevel",
            "vocab": {word: n for n, word in enumerate(words)},
            "unk_token": "[UNK]",
        },
    }
    template = (
        "{% for m in messages %}<turn> {{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}"
        "{% if add_generation_prompt %}<turn> assistant {% endif %}"
    )
    return {
        ".words/tokenizer.json": json.dumps(document),
        ".words/tokenizer_config.json": json.dumps({"eos_token": "<end>"}),
        ".words/chat_template.jinja": template,
    }


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


WORDS = "./raw/.words/tokenizer.json"
PIXELS = (np.arange(2 * 3072) % 251).reshape(2, 3072).astype("u1")
GRID = np.arange(12).reshape(3, 2, 2)
DAYS = "id,user,day\n" + "".join(f"{n},u{n % 9},2024-01-{n % 28 + 1:02}\n" for n in range(60))
MANY = {
    "a.csv": "id,text\n" + "".join(f"{n},{'x' * (n % 50)}\n" for n in range(400)),
    "b.jsonl": jsonl(*({"id": n, "text": "y"} for n in range(400, 500))),
}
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
TWICE = "def twice(row):\n    return [{**row, 'part': part} for part in range(2)]\n"
MAP = """\
import numpy as np

def change(row, times):
    if row["id"] == "1":
        return None
    if row["id"] == "2":
        return [row | {"text": word} for word in row["text"].split()]
    return row | {"twice": row["id"] * times, "steps": np.arange(times), "more": {"a": [0.5]}}
"""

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
    "shuffle": [
        Sample(MANY),
        Sample(MANY, params={"shuffle": {"seed": 7, "shard_size": "6kB"}}),
        Sample(MANY, params={"shuffle": {"shards": 3, "compression": "zstd"}}),
    ],
    "wide blocks": [
        Sample({"a.parquet": {name: range(300) for name in ["id", *(f"c{n}" for n in range(40))]}}),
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
    "type: audio": [
        converted(
            {"a.parquet": {name: [wav(noise(400))] for name in ("file", "frames", "stacked")}},
            file={"type": "audio"},
            frames={"type": "audio", "log_mel": {"mels": 4}, "max_length": 3},
            stacked={"type": "audio", "log_mel": {"mels": 2, "sample_rate": 8000}, "stack": 2},
        ),
        converted(
            {"a.parquet": {"open": [wav([]) + wav(noise(100))[44:]]}},
            open={"type": "audio", "log_mel": {"mels": 8, "sample_rate": 8000, "window_ms": 1}},
        ),
    ],
    "type: bytes": [
        converted(
            {"a.parquet": {"raw": [b"\0\xff", None], "text": ["é", ""]}},
            raw={"type": "bytes"}, text={"type": "bytes"},
        ),
    ],
    "type: chat": [
        converted(
            word_tokenizer() | {"a.jsonl": jsonl(
                {"talk": chat("a b", "c")},
                {"talk": [
                    {"from": "human", "value": "a <end>"},
                    {"from": "gpt", "value": "b", "weight": 0},
                    *chat([{"type": "text", "text": "c"}], "d"),
                ]},
                {"talk": [{"role": "system", "content": "d"}, *chat("a", "b", "c", "d a b c d")]},
            )},
            talk={"type": "chat", "tokenizer": "./raw/.words", "max_length": 23},
        ),
        converted(
            word_tokenizer() | {"a.jsonl": jsonl(
                {"q": chat("a"), "good": chat("a", "b c")[1:], "bad": "d"},
                {"q": "a b", "good": " c", "bad": " d <end> a"},
                {"q": "a", "good": " b" * 12 + " c", "bad": " b" * 12},
            )},
            good={"type": "chat", "tokenizer": "./raw/.words", "prompt": "q", "max_length": 9},
            bad={"type": "chat", "tokenizer": "./raw/.words", "prompt": "q", "max_length": 9},
        ),
    ],
    "type: image": [
        converted({"a.parquet": {"photo": [png(1), png(2), None]}}, photo={"type": "image"}),
    ],
    "type: json": [
        converted(
            {
                "a.jsonl": jsonl({"v": {"b": 1, "a": [0.1, None, "é"]}}, {"v": "text"}, {"v": 2}),
                "b.csv": 'v\n"{""a"": 1.0}"\n',
                "c.parquet": {"v": [{"a": [1]}]},
            },
            v={"type": "json"},
        ),
    ],
    "type: label": [
        converted(
            {
                "a.csv": "name,number,signed,several,gaps\n"
                'dog,3,-1,a|b,\ne\u0301,0,1,"[""c""]",x\né,1.0,1,,x\n',
                "b.jsonl": jsonl({"name": "cat", "number": 2, "signed": -1, "several": ["b"]}),
            },
            name={"type": "label"},
            number={"type": "label", "num_classes": 5},
            signed={"type": "label", "classes": [1, -1]},
            several={"type": "label", "multiple": True},
            gaps={"type": "label", "missing": "none"},
        ),
    ],
    "type: number": [
        converted(
            {
                "a.csv": "free,small,half,flag,gaps\n007,1.0,0.1,true,NA\n 1e3 ,+2,N/A,0,\n",
                "b.jsonl": jsonl({"free": "2.5", "small": 3, "half": 1, "flag": False}),
            },
            free={"type": "number"},
            small={"type": "number", "dtype": "int8"},
            half={"type": "number", "dtype": "float16"},
            flag={"type": "number", "dtype": "bool"},
            gaps={"type": "number", "missing": -1},
        ),
    ],
    "type: sequence": [
        converted(
            {"a.jsonl": jsonl(
                {"split": [1, 2, 3, 4, 5], "left": [1, 2, 3], "steps": [[1, 2], [3, 4], [5, 6]],
                 "tags": ["B", "O"]},
                {"split": [], "left": [4], "steps": [[7, 8]], "tags": []},
            )},
            split={"type": "sequence", "dtype": "int16", "max_length": 2, "overflow": "split"},
            left={"type": "sequence", "max_length": 2, "truncate_side": "left"},
            steps={"type": "sequence", "dtype": "float32", "shape": [2], "stack": 2},
            tags={"type": "sequence", "classes": ["O", "B"]},
        ),
    ],
    "type: tensor": [
        converted(
            {
                "a.csv": 'grid,free\n1 2 3 4,"[0.1, 2]"\n',
                "b.jsonl": jsonl({"grid": [[5, 6], [7, 8]], "free": [3, 4]}),
            },
            grid={"type": "tensor", "dtype": "uint8", "shape": [2, 2]},
            free={"type": "tensor"},
        ),
    ],
    "type: text": [
        converted(
            word_tokenizer() | {"a.jsonl": jsonl(
                {"number": 12, "raw": "é b c", "one": "a b", "two": "c d a b", "long": "a b c d ?",
                 "words": ["a b", "c"], "tags": ["X", "Y"]},
                {"number": 0.5, "raw": "", "one": "d", "two": "a", "long": "[CLS]", "gaps": "here",
                 "words": ["d"], "tags": ["Y"]},
            )},
            number={"type": "text"},
            gaps={"type": "text", "missing": "none"},
            raw={"type": "text", "tokenizer": "bytes", "eos": "\0", "max_length": 4},
            one={"type": "text", "tokenizer": WORDS, "pair": "two", "max_length": 7},
            long={"type": "text", "tokenizer": WORDS, "max_length": 5, "overflow": "split"},
            words={"type": "text", "tokenizer": WORDS, "tags": "tags"},
        ),
    ],
    "tokenizer": [
        converted(
            word_tokenizer() | {"a.jsonl": jsonl({
                "kept": "[CLS] a <end> b [SEP]", "meant": "a <end> b", "one": "a [SEP]",
                "two": "<turn> b", "words": ["<end>", "c"], "tags": ["X", "Y"],
            })},
            kept={"type": "text", "tokenizer": WORDS},
            meant={"type": "text", "tokenizer": WORDS, "control_tokens": True},
            one={"type": "text", "tokenizer": WORDS, "pair": "two"},
            words={"type": "text", "tokenizer": WORDS, "tags": "tags"},
        ),
    ],
    "dedup": [
        shaped(
            {
                "a.csv": "n,text\n12,a\n12.0,a\n12,A\n,a\n3,é\n",
                "b.jsonl": jsonl({"text": "a", "n": 12}, {"n": 3, "text": "e\u0301"}),
                "c.jsonl": jsonl({"text": "a"}),
                "d.csv": ",n,text\n0,12,a\n1,4,a\n",
            },
            dedup=True,
        ),
        shaped(
            {
                "a.csv": "n,text\n1,one two three four five six\n2,One two three four five; six!\n"
                "3,one two three four five ten\n4,\n5,\n6,one\n7,One\n8,one\n"
            },
            dedup={"by": "text", "near": 0.8},
        ),
    ],
    "holdout": [
        shaped({"a.csv": DAYS}, holdout={"fraction": 0.3}),
        shaped(
            {"a.csv": "id,text\n" + "".join(f"{n},a b\n" for n in range(9)), "../rows.py": TWICE},
            map="rows:twice",
            holdout={"fraction": 0.3},
        ),
        shaped({"a.csv": DAYS}, holdout={"by": "user", "splits": {"validation": 0.3, "test": 0.3}}),
        shaped({"a.csv": DAYS}, holdout={"splits": {"test": "day >= '2024-01-25'"}}),
        Sample(
            {"a.csv": "v\n" + "".join(f"{n} 1\n" for n in range(9))},
            params={"columns": {"v": {"type": "sequence"}}, "rows": {"holdout": {"fraction": 0.3}}},
        ),
    ],
    "map": [
        shaped(
            {"a.csv": "id,text\n1,a\n2,b c\n3,d\n", "../change_rows.py": MAP},
            map={"function": "change_rows:change", "args": {"times": 2}},
        ),
    ],
    "where": [
        shaped(
            {"a.csv": DAYS + "60,,2024-02-01\n,u1,2024-01-01\n"},
            where="(id > 9 AND id <= 20 AND user NOT IN ('u1', 'u2')) OR day >= '2024-01-28' "
            "OR id IS NULL",
        ),
        shaped({"a.csv": "id,x\n1,0.9\n2,nan\n"}, where="x > 0.5"),
    ],
    "join": [
        shaped(
            {
                "a.csv": "id,x\n1,a\n2,b\n,c\n03,d\n",
                "../t.jsonl": '{"id": 1.0, "y": 5}\n{"id": 3, "y": 6}',
            },
            steps=[{"join": "t.jsonl", "by": "id"}],
        ),
    ],
    "decontaminate": [
        shaped(
            {
                "a.csv": "id,text\n1,x One-TWO three\n2,one two x\n3,so: hi!\n4,high\n5,看天气好\n",
                "../t.txt": "one two three four\nHi\n今天气好吗\n",
            },
            steps=[{"decontaminate": "text", "against": "t.txt", "words": 3}],
        ),
    ],
    "reasons": [
        Sample(
            {
                "a.csv": "id,kind\n1,cat\n2\nx,cat\n3,cow\n4,\n300,cat\n5,cat,more\n",
                "b.jsonl": b'{"id": 6, "kind": "cat"}\n[1]\n{"id": "\xff"}\n',
            },
            params={
                "columns": {
                    "id": {"type": "number", "dtype": "uint8"},
                    "kind": {"type": "label", "classes": ["cat"]},
                },
                "rows": {"max_bad": 20},
            },
        ),
    ],
}  # fmt: skip
