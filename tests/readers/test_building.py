"""Each format through the whole build."""

import json
import pickle

import numpy as np
import pytest

from shardmill import Dataset, Error
from tests.building import build
from tests.readers import samples
from tests.readers.samples import png, tar_of


def built(folder, files, entry=None, **params):
    return Dataset(build(folder, files, sources={"train": [entry or {"url": "raw"}]}, **params))


def by(data, key):
    return sorted(data.to_arrow().to_pylist(), key=lambda row: row[key])


def test_shards_do_not_depend_on_the_budget(tmp_path):
    late = {"late": {"a": "2024-01-02", "b": [None, {"c": {"d": 1}}, {}]}, "tags": ["x"]}
    records = [
        {"n": i if i < 900 else 0.5, "id": i if i < 1500 else 2**63 + i, "tags": [None] * (i % 3)}
        | (late if i > 1200 and i % 5 else {})
        for i in range(2000)
    ]
    files = {
        "a.jsonl": "".join(json.dumps(record) + "\n" for record in records) + "broken\n",
        "b.json": json.dumps(records),
        "c.csv": "code;size\n" + "".join(f"{i:04};{i},5\n" for i in range(20_000)) + "short\n",
    }
    small, large = (
        built(tmp_path / memory, files, runtime={"memory": memory}, rows={"max_bad": 2})
        for memory in ("1MB", "1GB")
    )
    assert small.revision == large.revision and len(small) == 24_000
    rows = small.to_arrow().to_pydict()
    assert {2**63 + 1999, 7} < set(rows["id"]) and "0007" in rows["code"] and 7.5 in rows["size"]


def test_truncated_image_stops_the_build_or_is_quarantined(tmp_path):
    files = {"a.zip": samples.zip_of({"cat/1.png": png(1), "dog/1.png": png(2)[:-30]})}
    with pytest.raises(Error, match="a.zip/dog/1.png"):
        built(tmp_path, files)
    assert built(tmp_path, files, rows={"max_bad": 1}).to_arrow()["image"].to_pylist() == [png(1)]


def test_audio_folders_are_classes(tmp_path):
    files = {"yes/1.wav": samples.wav([1, 2]), "no/1.wav": samples.wav([3])}
    data = built(tmp_path, files)
    assert data.classes["label"] == ["no", "yes"]
    assert [row["audio"] for row in by(data, "label")] == [files["no/1.wav"], files["yes/1.wav"]]


def test_webdataset_shards(tmp_path):
    files = {
        f"{n}.tar": tar_of({f"{n}.png": png(n), f"{n}.cls": str(n), f"{n}.json": '{"w": 4}'})
        for n in range(2)
    }
    assert by(built(tmp_path, files), "key") == [
        {"key": str(n), "image": png(n), "label": n, "json": {"w": 4}} for n in range(2)
    ]


def test_coco_from_two_archives(tmp_path):
    files = {
        "images.zip": samples.zip_of({"val/a.png": png(1), "val/b.png": png(2)}),
        "notes.zip": samples.zip_of({"notes/val.json": samples.coco()}),
    }
    entry = {
        "files": {"images": "raw/images.zip", "annotations": "raw/notes.zip"},
        "format": "coco",
    }
    empty, full = by(built(tmp_path, files, entry), "image_id")
    assert (full["image"], full["boxes"]) == (png(1), [[0, 1, 2, 3], [1, 1, 0.5, 2]])
    assert (empty["image"], empty["boxes"]) == (png(2), [])


def test_cifar_names_its_classes(tmp_path):
    pixels = np.arange(2 * 3072).reshape(2, 3072).astype("u1")
    members = {
        "c/data_batch_1": samples.cifar(pixels, labels=[0, 2]),
        "c/batches.meta": pickle.dumps({"label_names": ["plane", "car", "bird"]}),
    }
    data = built(tmp_path, {"c.tar": tar_of(members)}, {"url": "raw", "format": "cifar"})
    assert data.classes["label"] == ["plane", "car", "bird"]
    assert data.columns["image"].shape == (3, 32, 32)
    assert [row["image"] for row in by(data, "label")] == pixels.tolist()


def test_paired_files_of_different_formats(tmp_path):
    files = {"x/0.npy": samples.npy(np.eye(2, dtype="u1")), "y/0.txt": "4\n5\n"}
    data = built(tmp_path, files, {"files": {"x": "raw/x/*.npy", "y": "raw/y/*.txt"}})
    assert by(data, "y") == [{"x": [1, 0], "y": 4}, {"x": [0, 1], "y": 5}]


def test_points_between_thousands_need_the_decimal_mark(tmp_path):
    files = {"a.csv": "a;b\n1.234;x\n2.500;y\n12;z\n"}
    with pytest.raises(Error, match="options.decimal"):
        built(tmp_path, files)
    data = built(tmp_path, files, {"url": "raw", "options": {"decimal": ","}})
    assert [row["a"] for row in by(data, "b")] == ["1.234", "2.500", "12"]


def test_train_and_test_files_in_one_split_are_refused(tmp_path, caplog):
    built(tmp_path / "apart", {"train.csv": "a\nx\n", "latest.csv": "a\ny\n"})
    assert "both go to" not in caplog.text
    with pytest.raises(Error, match="train.csv and test.csv both go to the split train"):
        built(tmp_path / "mixed", {"train.csv": "a\nx\n", "test.csv": "a\ny\n"})


@pytest.mark.parametrize(
    ("name", "content", "decimal"),
    [
        ("a.csv", 'n\n"1,250"\n"-1,000,000.5"\n"1,00,000"\n', None),
        ("a.csv", "n;k\n1.250;a\n-1.000.000,5;b\n100\u202f000;c\n", ","),
        ("a.jsonl", '{"n": "1,250.0"}\n{"n": "-1,000,000.5"}\n{"n": "1,00,000"}\n', None),
        ("a.jsonl", '{"n": "1,250"}\n{"n": "-1\'000\'000.5"}\n{"n": "100 000"}\n', "."),
    ],
)
def test_separators_between_thousands_in_a_declared_number(tmp_path, name, content, decimal):
    entry = {"url": "raw", "options": {"decimal": decimal}}
    data = built(tmp_path, {name: content}, entry, columns={"n": {"type": "number"}})
    assert [row["n"] for row in by(data, "n")] == [-1_000_000.5, 1250, 100_000]


@pytest.mark.parametrize(("cell", "decimal"), [("1,250", None), ("1 250", None), ("1,25", ".")])
def test_a_separator_that_leaves_a_doubt_is_refused(tmp_path, cell, decimal):
    files = {"a.tsv": "k\tn\n" + "a\t1\n" * 300 + f"b\t{cell}\n"}
    entry = {"url": "raw", "options": {"decimal": decimal}}
    with pytest.raises(Error, match="line 302.*options.decimal"):
        built(tmp_path, files, entry, columns={"n": {"type": "number"}})
