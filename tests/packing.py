"""Packs of a few files each, so that a test needs dozens of files and not thousands."""

import hashlib
import json

import pytest

from shardmill.sources.pins import pack_plan

LARGE = 5000


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(pack_plan, "LEAST_FILES", 10)
    monkeypatch.setattr(pack_plan, "USUAL_FILES", 8)
    monkeypatch.setattr(pack_plan, "SMALL_BYTES", LARGE)


def never_pack(patch):
    patch.setattr(pack_plan, "LEAST_FILES", 10**9)


def notes(numbers):
    return {f"{n % 3}/{n:03}.txt": f"This is note {n}.\n".encode() for n in numbers}


def pack_names(root):
    return {path.name for path in root.glob("data/downloads/.packs/*")}


def unpacked(root):
    """Each file of train by its name, read as docs/stored-format.md says, with no code of ours."""
    files, folder = {}, root / "data/downloads"
    for entry in json.loads((root / "sources.lock").read_text())["splits"]["train"]:
        packs, pins = entry.get("packs", []), entry["files"]
        packed = [pin for pin in pins if packs and not pin.get("loose")]
        packed.sort(key=lambda pin: (pin["generation"], pin["name"]))
        for pack in packs:
            content = (folder / ".packs" / pack["md5"]).read_bytes()
            assert hashlib.md5(content).hexdigest() == pack["md5"]
            for pin in (packed.pop(0) for _ in range(pack["files"])):
                files[pin["name"]], content = content[: pin["size"]], content[pin["size"] :]
            assert not content
        for pin in pins:
            if pin["name"] not in files:
                files[pin["name"]] = (folder / "train" / pin["name"]).read_bytes()
            assert pin["digest"] == f"sha256:{hashlib.sha256(files[pin['name']]).hexdigest()}"
    return files
