"""Whatever is in dvc.lock, a listing, a config or a manifest, the result is data or an Error."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.revisions.dataset import Dataset
from shardmill.storage.dvc_config import DvcConfig
from shardmill.stored.dvc_files import list_folder, md5_of, read_addresses, read_listing
from tests.building import build

EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 20), st.binary(max_size=4)))
SCALARS = st.none() | st.booleans() | st.integers(-1, 2**70) | st.text(max_size=5)
KEYS = st.sampled_from(["stages", "outs", "path", "md5", "relpath", "schema", "index"])
VALUES = st.recursive(
    SCALARS | st.just("0" * 32), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)
)
CONFIG = (
    b"[core]\nremote = a\n['remote \"a\"']\nurl = remote://b/x\n['remote \"b\"']\nurl = s3://c\n"
)


def edited(content, edits):
    for start, length, inserted in edits:
        start %= len(content) + 1
        content = content[:start] + inserted + content[start + length :]
    return content


def places(value):
    """Every container and key in a JSON value."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.fixture(scope="module")
def plain_build(tmp_path_factory):
    files = {"a.parquet": {"ids": [[n] * (n % 5) for n in range(40)], "x": list(range(40))}}
    root = build(tmp_path_factory.mktemp("plain"), files, shuffle={"shards": 2})
    return root, (root / "data/index/manifest.json").read_bytes(), Dataset(root).to_arrow()


@settings(max_examples=200)
@given(EDITS)
def test_an_edited_lock_gives_valid_addresses_or_an_error(published, edits):
    lock = (published / "project" / "dvc.lock").read_bytes()
    with suppress(Error):
        addresses = read_addresses(edited(lock, edits), "dvc.lock").values()
        assert all(len(address.removesuffix(".dir")) == 32 for address in addresses)


@given(VALUES)
def test_any_structure_gives_valid_addresses_or_an_error(value):
    for read in (read_addresses, read_listing):
        with suppress(Error):
            assert set(read(json.dumps(value).encode(), "file").values()) <= {"0" * 32}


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


@given(EDITS)
def test_an_edited_config_gives_a_remote_or_an_error(edits):
    config = DvcConfig()
    with suppress(Error):
        config.add(edited(CONFIG, edits), "config", None)
        remote = config.remote()
        assert remote is None or isinstance(remote.url, str)


def test_later_config_overrides_earlier_key_by_key(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(tmp_path))
    (tmp_path / "config").write_text("['remote \"b\"']\nprofile = team\nregion = one\n")
    config = DvcConfig.of_machine()
    config.add(CONFIG, "config", tmp_path)
    config.add(b"['remote \"a\"']\nregion = 'two' # nearer\n", "config.local", tmp_path)
    assert config.remote().settings == {"url": "s3://c/x", "profile": "team", "region": "two"}


def test_a_broken_config_names_its_line_and_not_its_secret():
    with pytest.raises(Error, match="config.local, line 2") as raised:
        DvcConfig().add(b"[core]\nsecret_access_key hunter2\n", "config.local", None)
    assert "hunter2" not in str(raised.value)


def test_a_remote_that_cannot_stream_matters_only_when_data_is_absent(project, clone):
    for root in (project, clone):
        (root / ".dvc" / "config.local").write_text("['remote \"store\"']\nurl = gs://bucket/a\n")
    assert len(Dataset(project).to_arrow()) == 3200
    with pytest.raises(Error, match="gs://bucket/a cannot be streamed from.*dvc pull"):
        Dataset(clone)


@settings(max_examples=300)
@given(st.integers(0, 10**6), SCALARS | VALUES)
def test_a_manifest_with_any_value_replaced_gives_its_rows_or_an_error(plain_build, n, value):
    root, content, table = plain_build
    fields = json.loads(content)
    container, key = (every := list(places(fields)))[n % len(every)]
    container[key] = value
    (root / "data/index/manifest.json").write_text(json.dumps(fields))
    with suppress(Error):
        data = Dataset(root)
        found = data.to_arrow()
        assert found == table or len(data) == 0 or not data.columns
        assert data.trace(0).source == "a.parquet"


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(0, 7))
def test_a_manifest_with_a_flipped_bit_never_crashes_a_reader(plain_build, position, bit):
    root, content, _ = plain_build
    damaged = bytearray(content)
    damaged[position % len(content)] ^= 1 << bit
    (root / "data/index/manifest.json").write_bytes(damaged)
    with suppress(Error):
        assert len(Dataset(root).to_arrow()) == 40
