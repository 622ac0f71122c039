import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.formats.sources_lock import SourcesLock
from shardmill.sources.fetching.partial import PartialFile, journal_of
from tests.sources.sites import noise

# Format version 1, which every later shardmill must read.
LOCK = b"""\
{"format_version": 1, "splits": {
 "train": [
  {"source": "raw", "files": [
   {"name":"a.csv","address":"raw/a.csv","size":1,"digest":"sha256:%s","generation":0,\
"pinned":"2026-01-02"}
  ]},
  {"source": "x: s3://b/a.csv", "prefix": "(2)/", "files": [
   {"name":"(2)/a.csv","role":"x","address":"s3://b/a.csv","size":2,"digest":"sha256:%s",\
"generation":1,"pinned":"2026-03-04","checksum":"md5:%s","etag":"\\"1\\""}
  ]}
 ]
}}
""" % (b"a" * 64, b"b" * 64, b"c" * 32)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def read(content):
    return SourcesLock.from_bytes(content, "sources.lock")


def assert_refused_or_sound(content):
    try:
        lock = read(content)
    except Error as error:
        assert str(error).startswith("sources.lock ")
    else:
        assert all(".." not in path.split("/") for path in lock.by_path())
        assert read(lock.to_bytes()) == lock


def test_version_one_is_read_and_written_byte_for_byte():
    assert read(LOCK).to_bytes() == LOCK
    assert read(LOCK).by_path()["train/(2)/a.csv"].generation == 1


@pytest.mark.parametrize("resave", [lambda b: b.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf".__add__])
def test_a_lock_saved_on_windows_is_the_same(resave):
    assert read(resave(LOCK)) == read(LOCK)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format_version": 1', b'"format_version": 4', "Upgrade shardmill"),
        (b' "train": [', b'<<<<<<< HEAD\n "train": [', "line 2: a merge conflict"),
        (b'"name":"a.csv"', b'"name":"../../a.csv"', "files.0.name"),
        (b'"name":"a.csv"', b'"name":"(2)/a.csv"', "lists a name twice"),
        (b'"train"', b'"../train"', "cannot name a split"),
        (b"sha256:a", b"sha256:/", "digest"),
        (b'"size":1', b'"size":-1', "size"),
        (b'"files": [', b'"files": ' + b"[" * 100_000, "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_lock_is_refused_with_its_cause(old, new, message):
    with pytest.raises(Error, match=f"sources.lock .*{message}"):
        read(LOCK.replace(old, new))


@settings(max_examples=300)
@given(st.integers(0, len(LOCK)), st.integers(0, 20), st.binary(max_size=4))
def test_any_damaged_bytes_give_an_error_or_a_sound_lock(start, length, inserted):
    assert_refused_or_sound(LOCK[:start] + inserted + LOCK[start + length :])


@settings(max_examples=200)
@given(st.data(), json_values | st.just("\ud800"))
def test_any_value_anywhere_gives_an_error_or_a_sound_lock(data, value):
    node = fields = json.loads(LOCK)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or data.draw(st.integers(0, 5)) == 5:
            break
        node = node[key]
    node[key] = value
    assert_refused_or_sound(json.dumps(fields).encode())


@given(st.booleans(), st.integers(0, 200), st.integers(0, 30), st.binary(max_size=12))
def test_a_damaged_partial_download_keeps_only_true_bytes(
    tmp_path_factory, in_journal, start, length, inserted
):
    path, content = tmp_path_factory.mktemp("partial") / "key", noise(150)
    file = PartialFile(path, 200, "version")
    file.append(file.parts[0], content)
    file.close()
    target = journal_of(path) if in_journal else path
    whole = target.read_bytes()
    target.write_bytes(whole[:start] + inserted + whole[start + length :])
    file = PartialFile(path, 200, "version")
    assert b"".join(file.read(0, file.done)) in (b"", content)
    file.close()


def test_damaged_notes_in_the_store_cost_only_a_second_look(site, server):
    whole = site.write({"a.csv": "a"}).use("raw", server.put("r.csv", "r")).download()
    store = site.root / ".shardmill/store"
    for path in (store / ".local.json", *store.glob("seen/*")):
        path.write_bytes(path.read_bytes()[:-20])
    (site.root / "sources.lock").unlink()
    assert site.download() == whole
