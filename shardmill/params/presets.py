"""Public data sets that need only their name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardmill.base.digests import EITHER


@dataclass(frozen=True)
class Preset:
    """A public data set: its address, the MD5s of its files, and how to read each part.

    `parts` holds the keys of an ordinary entry, with file names in place of addresses.
    """

    base: str
    md5: Mapping[str, str]
    parts: Mapping[str, Mapping[str, Any]]

    def keys_of(self, part: str) -> dict[str, Any]:
        keys = dict(self.parts[part])
        if "files" in keys:
            return keys | {"files": {role: self.base + n for role, n in keys["files"].items()}}
        return keys | {"url": self.base + keys["url"]}

    def checksums(self, part: str) -> dict[str, str]:
        keys = self.parts[part]
        names = keys["files"].values() if "files" in keys else [keys["url"]]
        return {n: EITHER.join(f"md5:{md5}" for md5 in self.md5[n].split()) for n in names}


def _like_mnist(base: str, *md5: str) -> Preset:
    files = {
        part: {"image": f"{stem}-images-idx3-ubyte.gz", "label": f"{stem}-labels-idx1-ubyte.gz"}
        for part, stem in (("train", "train"), ("test", "t10k"))
    }
    names = [name for pair in files.values() for name in pair.values()]
    parts = {part: {"files": pair, "format": "idx"} for part, pair in files.items()}
    return Preset(base, dict(zip(names, md5, strict=True)), parts)


_CIFAR = "cifar-10-python.tar.gz"

PRESETS = {
    "mnist": _like_mnist(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    # The second digests are of Debian's dataset-fashion-mnist, so that it can be a mirror.
    "fashion-mnist": _like_mnist(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d cf8536b0aa1a6ac5fa3f23001093305c",
        "25c81989df183df01b3e8a0aad5dffbe 10bea18fdb374794d4bb42e356e600c9",
        "bef4ecab320f06d8554ea6380940ec79 f78720b4224f21cce2f2ccf2d7a94c9a",
        "bb300cfdad3c16e7a12a480ee83cd310 0d30e22e447f3c33dab9ed536400ac01",
    ),
    "cifar10": Preset(
        "https://www.cs.toronto.edu/~kriz/",
        {_CIFAR: "c58f30108f718f92721af3b95e74349a"},
        {
            part: {"url": _CIFAR, "format": "cifar", "options": {"members": [members]}}
            for part, members in (("train", "data_batch_*"), ("test", "test_batch"))
        },
    ),
}
