import hashlib
from pathlib import Path

import pytest

from shardmill.base.errors import Error
from shardmill.sources.keeping import store as keeping
from shardmill.sources.keeping.store import own_store
from tests.sources.keeping.test_checked import rot
from tests.sources.sites import sha256

CONTENTS = (b"local", b"remote")
MD5S = {sha256(content): hashlib.md5(content).hexdigest() for content in CONTENTS}


@pytest.fixture
def store(site, server):
    site.write({"a.csv": "local"}).use("raw", server.put("b.csv", "remote")).download()
    return own_store(site.project)


def test_the_md5s_of_what_arrived_take_no_reading(store, monkeypatch):
    monkeypatch.setattr(keeping, "hash_file", None)
    assert store.md5s(MD5S, 2) == MD5S


def test_any_damage_to_the_journal_costs_only_a_second_pass(store):
    whole = (journal := Path(store.journal.path)).read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + b"0" + whole[place + 1 :]):
            journal.write_bytes(damaged)
            assert store.md5s(MD5S, 1) == MD5S


def test_a_damaged_files_md5_is_never_taken_for_its_pins(store):
    Path(store.journal.path).unlink()
    rot(Path(store.path(sha256(b"local"))))
    with pytest.raises(Error, match="was damaged"):
        store.md5s(MD5S, 1)
    assert store.journal.read([sha256(b"local")]) == {}
