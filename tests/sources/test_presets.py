import gzip
import hashlib
import io
import pickle
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import shardmill
from shardmill.base.errors import Error
from shardmill.params.presets import PRESETS
from tests.building import build
from tests.sources.sites import sha256


@pytest.fixture(autouse=True)
def never_the_public_servers(server, monkeypatch):
    for name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, replace(preset, base=f"{server.url}/public/"))


def serve_stand_ins(server, monkeypatch, name, files):
    md5 = {file: hashlib.md5(content).hexdigest() for file, content in files.items()}
    assert md5.keys() == PRESETS[name].md5.keys()
    monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], md5=md5))
    for file, content in files.items():
        server.put(f"mirror/{file}", content)


def both_splits(name, mirror):
    return {split: [{"preset": name, "mirrors": [mirror]}] for split in ("train", "test")}


def idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return gzip.compress(header + array.astype("uint8").tobytes())


def test_mnist_builds_from_a_mirror_without_asking_the_public_server(site, server, monkeypatch):
    files = {}
    for stem, labels in (("train", np.arange(10)), ("t10k", np.arange(4))):
        files[f"{stem}-images-idx3-ubyte.gz"] = idx(labels[:, None, None] * np.ones((28, 28)))
        files[f"{stem}-labels-idx1-ubyte.gz"] = idx(labels)
    serve_stand_ins(server, monkeypatch, "mnist", files)
    build(site.root, sources=both_splits("mnist", f"{server.url}/mirror"))
    for split, count in (("train", 10), ("test", 4)):
        rows = shardmill.Dataset(site.root, split).to_arrow().to_pylist()
        assert sorted(row["label"] for row in rows) == list(range(count))
        assert all(np.all(np.array(row["image"]) == row["label"]) for row in rows)
    assert all("/mirror/" in request.target for request in server.requests)
    server.requests.clear()
    assert not site.look_again().changed and not server.requests


def test_cifar10_gives_both_splits_from_one_download(site, server, monkeypatch):
    members = {f"data_batch_{n}": [n, n + 1] for n in range(1, 6)} | {"test_batch": [0, 9, 9]}
    pickles = {
        name: {b"data": np.zeros((len(labels), 3072), "uint8"), b"labels": labels}
        for name, labels in members.items()
    } | {"batches.meta": {b"label_names": [b"class %d" % n for n in range(10)]}}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, value in pickles.items():
            info, content = tarfile.TarInfo(f"cifar-10-batches-py/{name}"), pickle.dumps(value, 3)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    serve_stand_ins(server, monkeypatch, "cifar10", {"cifar-10-python.tar.gz": archive.getvalue()})
    build(site.root, sources=both_splits("cifar10", f"{server.url}/mirror/"))
    assert len(shardmill.Dataset(site.root, "train")) == 10
    assert sorted(shardmill.Dataset(site.root, "test").to_arrow()["label"].to_pylist()) == [0, 9, 9]
    assert len(server.gets) == 1


def test_debians_fashion_mnist_serves_as_a_mirror(site, server, fashion_mnist):
    for path in fashion_mnist.glob("*.gz"):
        server.put(f"public/{path.name}", path.read_bytes())
    mounted = {"preset": "fashion-mnist/test", "mirrors": [str(fashion_mnist)]}
    site.use({"preset": "fashion-mnist"}, validation=[mounted]).download()
    assert not any("t10k" in request.target for request in server.requests)
    assert {name: pin.role for name, pin in site.pins.items()} == {
        "train/train-images-idx3-ubyte.gz": "image",
        "train/train-labels-idx1-ubyte.gz": "label",
        "validation/t10k-images-idx3-ubyte.gz": "image",
        "validation/t10k-labels-idx1-ubyte.gz": "label",
    }


def test_a_preset_refuses_other_bytes(site, server):
    server.put("public/cifar-10-python.tar.gz", "not it")
    with pytest.raises(Error, match="expected md5:c58f30108f718f92721af3b95e74349a, found md5:"):
        site.use({"preset": "cifar10"}).download()
    assert site.use({"preset": "cifar10", "checksum": sha256(b"not it")}).download()


def test_a_split_that_the_preset_lacks_must_choose_a_part(site):
    with pytest.raises(Error, match="no part named dev. Write `preset: mnist/train`"):
        site.use(dev=[{"preset": "mnist"}]).download()
