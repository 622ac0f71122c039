"""dvc.lock and listings are read as DVC's own parser reads them, or refused with the cause."""

import io
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from shardmill.base.errors import Error
from shardmill.formats.dvc_files import list_folder, md5_of, read_addresses, read_listing

ADDRESSES = st.from_regex(r"[0-9a-f]{32}(\.dir)?", fullmatch=True) | st.sampled_from(
    ["1" * 32, "1" * 30 + "e5"]  # which YAML could take for numbers
)
NAMES = st.text("ab1 :#é'-", min_size=1, max_size=6) | st.sampled_from(["null", "no", "1.0"])
OUTS = st.dictionaries(NAMES, ADDRESSES, min_size=1, max_size=5)
FAULTS = st.sampled_from(["", "../x", "F" * 32, "0" * 31, "0" * 33, ["0" * 32], {"a": "b"}])


def lock_of(outs):
    """A stage for each out. Its dep and its params must not be taken for outs."""
    stages = {
        f"stage{n}": {
            "deps": [{"path": "dep", "md5": "d" * 32}],
            "params": {"params.yaml": {"outs": [{"path": "param", "md5": "e" * 32}]}},
            "outs": [{"path": path, "hash": "md5", "md5": address, "size": n}],
        }
        for n, (path, address) in enumerate(outs.items())
    }
    YAML().dump({"schema": "2.0", "stages": stages}, written := io.BytesIO())
    return written.getvalue()


def listing_of(files):
    return json.dumps([{"md5": md5, "relpath": name} for name, md5 in files.items()]).encode()


@given(OUTS)
def test_a_lock_and_a_listing_give_the_addresses_that_were_written(outs):
    assert read_addresses(lock_of(outs), "dvc.lock") == outs
    assert read_listing(listing_of(outs), "listing") == outs


@given(OUTS, st.integers(0, 4), FAULTS)
def test_one_bad_address_refuses_the_whole_file(outs, n, fault):
    outs[list(outs)[n % len(outs)]] = fault
    with pytest.raises(Error, match="no valid path and md5"):
        read_addresses(lock_of(outs), "dvc.lock")
    with pytest.raises(Error, match="not a folder listing"):
        read_listing(listing_of(outs), "listing")


def as_dvc_reads(content):
    """The stages by ruamel.yaml, which DVC parses with, or None if it finds none."""
    try:
        return dict(YAML(typ="base").load(content)["stages"])
    except Exception:
        return None


@settings(max_examples=150)
@given(st.integers(0, 10**4), st.integers(0, 6), st.text(" \n#:-a0'[", max_size=3))
@example(0, 0, "#\n")
def test_an_edited_lock_is_read_as_dvc_reads_it_or_refused(start, length, inserted):
    outs = {"data/shards": "a" * 32 + ".dir", "data/index": "0" * 32}
    sound = lock_of(outs)
    start = 14 + start % (len(sound) - 14)  # past the schema's line
    edited = sound[:start] + inserted.encode() + sound[start + length :]
    stages = as_dvc_reads(edited)
    try:
        found = read_addresses(edited, "dvc.lock")
    except Error as error:
        assert "dvc.lock cannot be read" in str(error)
        assert stages != as_dvc_reads(sound), "a harmless edit was refused"
    else:
        entries = [out for stage in (stages or {}).values() for out in stage.get("outs") or ()]
        expected = {out["path"]: out["md5"] for out in entries if "md5" in out}
        # DVC refuses a repeated key. Whichever one wins here, no address is made up.
        assert found == expected if stages else all(a.encode() in edited for a in found.values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[" * 1_000_000, "nest"),
        (b"[" * 101 + b"]" * 101, "nests deeper"),
        (b"#" * 64_000_001, "over the limit"),
        (b"stages:\n<<<<<<< HEAD\n", "merge conflict"),
        (b"schema: '3.0'\n", "schema is not 2.0"),
        (b"outs: [{path: data/index, md5: ../../secret}]", "no valid path and md5"),
        (b"a: b\n c: d\n", "line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_lock_is_refused_with_its_cause(content, message):
    with pytest.raises(Error, match=f"dvc.lock cannot be read.*{message}"):
        read_addresses(content, "dvc.lock")


def test_an_address_of_only_digits_stays_text():
    assert read_addresses(b"outs: [{path: a, md5: %032d}]" % 7, "a.dvc") == {"a": f"{7:032}"}


def test_a_listing_cannot_name_a_file_outside_its_folder():
    with pytest.raises(Error, match="not a folder listing"):
        read_listing(json.dumps([{"relpath": "../x", "md5": "0" * 32}]).encode(), "data/shards")


def test_a_folder_is_listed_as_dvc_lists_it(published):
    root = published / "project"
    outs = read_addresses((root / "dvc.lock").read_bytes(), "dvc.lock")
    for out in ("data/downloads", "data/shards", "data/index"):
        assert md5_of(list_folder(root / out)) + ".dir" == outs[out]
