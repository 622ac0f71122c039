"""Public data sets through the whole build, against what other libraries read from them."""

import csv
import gzip
import json
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import Dataset, Error
from tests.building import build

REFUSED = {"datapage_v1-corrupt-checksum": "checksum", "incorrect_map_schema": "Map keys"}


def built(folder, url, columns=None, **entry):
    return Dataset(
        build(folder, sources={"train": [{"url": str(url), **entry}]}, columns=columns or {})
    )


def in_source_order(data):
    return data.to_arrow().take(np.argsort([data.trace(i).position for i in range(len(data))]))


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def labelled(data, column, label="label"):
    rows = data.to_arrow().to_pylist()
    return Counter((row[column], data.classes[label][row[label]]) for row in rows)


@pytest.mark.parametrize(("name", "count"), [("train.csv", 10_003), ("test.csv", 3_080)])
def test_banking77(tmp_path, shared_data, name, count):
    path = shared_data / "banking77" / name
    data = built(tmp_path, path, {"category": {"type": "label"}})
    assert (len(data), len(data.classes["category"])) == (count, 77)
    expected = Counter((row["text"], row["category"]) for row in csv_rows(path))
    assert labelled(data, "text", "category") == expected


def test_csv_spectrum(tmp_path, shared_data):
    paths = sorted((shared_data / "csv-spectrum" / "csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        answer = shared_data / "csv-spectrum" / "json" / f"{path.stem}.json"
        expected = json.loads(answer.read_bytes())
        as_text = {name: {"type": "text"} for name in expected[0]}
        for file, columns in ((path, as_text), (answer, None)):
            data = built(tmp_path / file.name, file, columns)
            assert in_source_order(data).to_pylist() == expected, file.name


def test_parquet_testing(tmp_path, shared_data):
    paths = sorted((shared_data / "parquet-testing").glob("*.parquet"))
    assert len(paths) == 19
    for path in paths:
        if path.stem in REFUSED:
            with pytest.raises(Error, match=f"{path.name}.*{REFUSED[path.stem]}"):
                built(tmp_path / path.stem, path)
            continue
        expected = pq.read_table(path)
        if not expected.num_rows:
            with pytest.raises(Error, match="no rows"):
                built(tmp_path / path.stem, path)
            continue
        found = in_source_order(built(tmp_path / path.stem, path))
        for name in expected.column_names:
            wanted = expected[name].cast(found[name].type)
            if pa.types.is_floating(wanted.type):
                np.testing.assert_array_equal(found[name].to_numpy(), wanted.to_numpy())
            else:
                assert found[name].equals(wanted), f"{path.name}: {name}"


@pytest.mark.parametrize("name", ["delta_binary_packed", "delta_byte_array"])
def test_parquet_and_csv_of_the_same_table_agree(tmp_path, shared_data, name):
    answer = shared_data / "parquet-testing" / f"{name}_expect.csv"
    for path in (answer, answer.with_name(f"{name}.parquet")):
        rows = in_source_order(built(tmp_path / path.name, path)).to_pylist()
        as_text = [["" if cell is None else str(cell) for cell in row.values()] for row in rows]
        assert as_text == [list(row.values()) for row in csv_rows(answer)]


def test_omniglot(tmp_path, shared_data):
    data = built(tmp_path, shared_data / "omniglot")
    with zipfile.ZipFile(shared_data / "omniglot" / "images_background_small1.zip") as archive:
        names = [name for name in archive.namelist() if name.endswith(".png")]
        expected = Counter((archive.read(n), "/".join(n.split("/")[1:3])) for n in names)
    assert (len(data), len(data.classes["label"])) == (2720, 136)
    assert labelled(data, "image") == expected


def test_spoken_digits(tmp_path, shared_data):
    data = built(tmp_path, shared_data / "spoken-digits", options={"name_pattern": r"^(\d)_"})
    with tarfile.open(shared_data / "spoken-digits" / "recordings.tar.gz") as archive:
        expected = Counter(
            (archive.extractfile(member).read(), int(member.name.split("/")[1][0]))
            for member in archive
        )
    assert len(data) == 600
    assert Counter((row["audio"], row["label"]) for row in data.to_arrow().to_pylist()) == expected


@pytest.mark.parametrize(
    ("prefix", "count"), [("t10k", 10_000), pytest.param("train", 60_000, marks=pytest.mark.slow)]
)
def test_fashion_mnist(tmp_path, fashion_mnist, prefix, count):
    data = built(tmp_path, fashion_mnist / f"{prefix}-*")
    images, labels = (
        gzip.decompress(path.read_bytes()) for path in sorted(fashion_mnist.glob(f"{prefix}-*"))
    )
    images = np.frombuffer(images, np.uint8, offset=16).reshape(count, 784)
    table = data.to_arrow()
    found = table["image"].combine_chunks().flatten().to_numpy().reshape(count, 784)
    assert data.columns["image"].shape == (28, 28) and len(data.classes["label"]) == 10
    assert Counter(zip(map(bytes, found), table["label"].to_pylist(), strict=True)) == Counter(
        zip(map(bytes, images), labels[8:], strict=True)
    )
