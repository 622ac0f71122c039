"""A lock that stands is not made again, and nothing that would change it goes unnoticed."""

import os
import random

import pytest

from shardmill.base import file_state
from shardmill.content.migration import load_pins
from shardmill.content.store import store_of
from shardmill.formats.dvc_files import md5_of_file
from shardmill.sources import fetch
from shardmill.sources.keeping.known_files import KnownFiles
from tests.building import write_params
from tests.packing import notes, small_packs  # noqa: F401
from tests.sources.sites import sha256


@pytest.fixture
def settled(monkeypatch):
    """Trust a file's state at once. Each edit here changes a file's size or its inode."""
    monkeypatch.setattr(file_state, "is_settled", lambda written, now: True)


@pytest.fixture
def pinnings(monkeypatch):
    """Has an item for each time that the files were pinned anew."""
    calls, pin_anew = [], fetch._pin_anew
    monkeypatch.setattr(fetch, "_pin_anew", lambda *args: calls.append(1) or pin_anew(*args))
    return calls


def test_the_same_files_are_pinned_once(site, settled, pinnings):
    site.use("raw").write(notes(range(40))).look_again()
    before = site.lock_bytes
    assert not site.look_again().moved
    assert (len(pinnings), site.lock_bytes) == (1, before)


def test_a_file_that_had_not_settled_is_read_again(site, monkeypatch, pinnings):
    monkeypatch.setattr(file_state, "is_settled", lambda written, now: False)
    site.use("raw").write(notes(range(40))).look_again()
    site.look_again()
    assert len(pinnings) == 2


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(site, settled):
    site.use("raw").write({"a.txt": b"one\n", "b.txt": b"two\n"}).look_again()
    before = (path := site.root / "raw/a.txt").stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"six\n")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.look_again().changed == ["train/a.txt"]
    assert site.pins["train/a.txt"].digest == sha256(b"six\n")


def test_a_pack_that_the_store_lost_is_made_again(site, settled):
    site.use("raw").write(notes(range(40))).look_again()
    packs = [pack.md5 for pack in load_pins(site.project).splits["train"][0].packs]
    (path := site.root / store_of(site.project).path(packs[0])).unlink()
    assert not site.look_again().moved
    assert md5_of_file(path) == packs[0]


def test_a_lock_that_stands_is_the_one_that_pinning_anew_gives(site, settled, pinnings):
    rng, raw = random.Random(0), site.root / "raw"
    site.use("raw").write(notes(range(30))).look_again()
    locks = [site.lock_bytes]

    def any_file():
        return rng.choice(sorted(raw.rglob("*.txt")))

    def set_cap(step):
        sources, cap = {"train": [{"url": "raw"}]}, rng.choice([100, 10_000])
        write_params(site.root, sources=sources, shuffle={"generation_size": cap})

    changes = [
        lambda step: None,
        lambda step: site.write(notes([100 + step])),
        lambda step: any_file().write_text("edited" * (10 + step)),
        lambda step: any_file().unlink(),
        lambda step: any_file().rename(raw / f"moved-{step}.txt"),
        lambda step: (site.root / "sources.lock").write_bytes(rng.choice(locks)),
        lambda step: site.run("download"),
        lambda step: site.look_again(compact=True, accept=True),
        set_cap,
    ]
    stood = 0
    for step in range(25):
        rng.choice(changes)(step)
        last, calls = site.lock_bytes, len(pinnings)
        site.look_again(accept=True)
        stood += len(pinnings) == calls
        locks.append(site.lock_bytes)

        (site.root / "sources.lock").write_bytes(last)
        KnownFiles.load(site.project).model_copy(update={"mark": None}).save(site.project)
        site.look_again(accept=True)
        assert site.lock_bytes == locks[-1]
    assert stood
