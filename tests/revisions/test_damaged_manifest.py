"""A folder with no dvc.lock has no address to check its manifest by, so the files must agree."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Dataset
from shardmill.base.errors import Error
from tests.building import build

ROWS = [{"ids": [n] * (n % 5), "x": n} for n in range(40)]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**70) | st.text(max_size=5) | st.just("0" * 32),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.just("path"), inner, min_size=1),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    files = {"a.parquet": {name: [row[name] for row in ROWS] for name in ROWS[0]}}
    root = build(tmp_path_factory.mktemp("plain"), files, shuffle={"shards": 2})
    return (path := root / "data/index/manifest.json"), path.read_bytes()


def outcome(path, content):
    """The rows in their source's order, or the error's text. Any other exception fails the test."""
    path.write_bytes(content)
    try:
        data = Dataset(path.parents[2])
        rows = data.to_arrow().to_pylist()
        return [rows[i] for i in sorted(range(len(data)), key=lambda i: data.trace(i).position)]
    except Error as error:
        return str(error)


def leaves(value, trail=()):
    """The container, key and whole trail of every scalar in a JSON value."""
    for key in range(len(value)) if isinstance(value, list) else value:
        if isinstance(value[key], list | dict):
            yield from leaves(value[key], (*trail, key))
        else:
            yield value, key, (*trail, key)


def decides_the_rows(trail):
    within = trail[4:] if trail[:3] == ("splits", "train", "generations") else ()
    is_shard_size = within[:1] + within[2:] == ("shards", "size")
    return is_shard_size or within in {("rows",), ("blocks", "md5"), ("sources", "md5")}


def test_a_change_to_a_count_a_size_or_an_address_is_refused(manifest):
    path, content = manifest
    assert outcome(path, content) == ROWS
    fields = json.loads(content)
    deciding = [leaf for leaf in leaves(fields) if decides_the_rows(leaf[2])]
    assert len(deciding) == 5
    for container, key, trail in deciding:
        sound = container[key]
        for wrong in ["0" * 32] if key == "md5" else [sound - 1, sound + 1]:
            container[key] = wrong
            assert "data/shards/" in outcome(path, json.dumps(fields).encode()), trail
        container[key] = sound


@settings(max_examples=200)
@given(st.integers(0, 10**6), VALUES)
def test_no_replaced_value_gives_other_rows(manifest, n, value):
    path, content = manifest
    fields = json.loads(content)
    container, key, trail = (every := list(leaves(fields)))[n % len(every)]
    is_same, container[key] = container[key] == value, value
    found = outcome(path, json.dumps(fields).encode())
    if isinstance(found, str):
        assert not is_same or isinstance(value, bool)
        assert "data/" in found or str(value) in found, "the error names no file"
    else:
        assert found == ROWS and (is_same or not decides_the_rows(trail))


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(0, 7))
def test_no_flipped_bit_gives_other_rows(manifest, position, bit):
    path, content = manifest
    damaged = bytearray(content)
    damaged[position % len(content)] ^= 1 << bit
    found = outcome(path, bytes(damaged))
    if isinstance(found, str):
        assert "data/" in found or "has no split" in found
    else:
        assert found == ROWS
