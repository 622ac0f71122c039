"""Rows are known again in another revision, by their key or by their place."""

import json
import random
from collections import Counter
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Dataset, Error
from shardmill.revisions import row_matching
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.row_identity import RowHashes, combined
from shardmill.revisions.row_matching import RowMatching
from tests.building import build

KEY = {"key": "id"}


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


@pytest.fixture
def made(tmp_path_factory):
    """Builds a new project of one JSON Lines file, or of the given files."""

    def make(content, **params):
        files = {"a.jsonl": lines(content)} if isinstance(content, list) else content
        return Dataset(build(tmp_path_factory.mktemp("project"), files, **params))

    return make


def matching(old, new):
    return RowMatching(old.reader, new.reader, new.view.cache)


def identities(data, key):
    hashes = RowHashes(data.reader, data.view.cache, key)
    stretches = chain.from_iterable(map(hashes.stretches, range(len(data.reader.generations))))
    return [identity for stretch in stretches for identity in stretch["identity"].tolist()]


def earlier_ids(old, new):
    """For each row of `new`, its id in `old` or -1."""
    found, ids = matching(old, new), np.full(len(new), -1)
    for g, earlier in found.shared.items():
        rows = np.arange(new.reader.generations[g].rows)
        ids[new.view.first_ids[g] + rows] = old.view.first_ids[earlier] + rows
    for old_ids, new_ids in found.pairs():
        ids[new_ids] = old_ids
    return ids.tolist()


def became(old, new, column="v"):
    """The pairs of an old value, or None, and the new value that it was matched with."""
    before, after = (data.to_arrow()[column].to_pylist() for data in (old, new))
    ids = earlier_ids(old, new)
    return {(None if i < 0 else before[i], value) for i, value in zip(ids, after, strict=True)}


@pytest.mark.parametrize("keyed", ["old", "new", "both"])
def test_rows_match_by_a_key_that_either_revision_has(made, keyed, monkeypatch):
    monkeypatch.setattr(row_matching, "_ROWS_AT_ONCE", 50)
    before = [{"id": n, "v": n} for n in range(200)]
    after = [{"id": n, "v": -n} for n in random.Random(0).sample(range(300), 150)]
    old = made(before, rows={} if keyed == "new" else KEY)
    new = made(after, rows={} if keyed == "old" else KEY, shuffle={"seed": 1})
    assert became(old, new) == {(r["id"] if r["id"] < 200 else None, r["v"]) for r in after}


def test_a_key_is_the_same_in_any_type_and_under_any_class_number(made):
    label = {"id": {"type": "label", "classes": ["2", "1"]}}
    found = []
    for ids, columns in [
        (pa.array([1, 2], pa.int8()), {}),
        ([1.0, 2.0], {}),
        (["1", "2"], {}),
        (["1", "2"], label),
    ]:
        data = made({"a.parquet": {"id": ids}}, rows=KEY, columns=columns)
        found.append(identities(data, "id"))
    assert len(set(found[0])) == 2 and found == found[:1] * 4


def test_without_a_key_a_renamed_file_keeps_its_rows_and_an_edited_one_does_not(made):
    old = made({"a.csv": "v\n1\n2\n", "b.csv": "v\n3\n4\n"})
    new = made({"z.csv": "v\n1\n2\n", "b.csv": "v\n3\n5\n"}, shuffle={"seed": 3})
    assert became(old, new) == {(1, 1), (2, 2), (None, 3), (None, 5)}


def test_a_growing_file_keeps_its_rows_when_all_is_shuffled_again(tmp_path):
    sources = {"train": [{"url": "raw/log.csv", "grows": True}]}
    build(tmp_path, {"log.csv": "v\n1\n2\n"}, sources=sources)
    old = Dataset(build(tmp_path, {"log.csv": "v\n1\n2\n3\n"}, sources=sources))
    values = old.to_arrow()["v"].to_pylist()
    known = dict(zip(identities(old, None), values, strict=True))
    files = {"log.csv": "v\n1\n2\n3\n4\n"}
    new = Dataset(build(tmp_path, files, sources=sources, shuffle={"seed": 5}))
    expected = [v if v < 4 else None for v in new.to_arrow()["v"].to_pylist()]
    assert [known.get(identity) for identity in identities(new, None)] == expected


def test_rows_that_share_a_key_pair_by_their_values(made):
    old = made([{"id": n % 2, "v": n} for n in range(20)], rows=KEY)
    new = made([{"id": n % 2, "v": n} for n in [*range(19, 0, -1), 100, 101]], rows=KEY)
    assert became(old, new) == {(n, n) for n in range(1, 20)} | {(0, 100), (None, 101)}


def test_a_row_without_its_key_goes_by_its_place(made):
    kept = {"a.jsonl": lines([{"id": None, "v": 1}, {"id": "", "v": 2}, {"id": "x", "v": 3}])}
    old = made(kept | {"b.jsonl": lines([{"id": None, "v": 4}])}, rows=KEY)
    new = made(kept | {"b.jsonl": lines([{"id": None, "v": 5}])}, rows=KEY)
    assert became(old, new) == {(1, 1), (2, 2), (3, 3), (None, 5)}


def test_each_segment_has_an_identity_of_its_own(made):
    columns = {"s": {"type": "sequence", "max_length": 1, "overflow": "split"}}
    old = made([{"id": 7, "s": [1, 2]}], rows=KEY, columns=columns)
    new = made([{"id": 7, "s": [4, 5, 6]}], rows=KEY, columns=columns, shuffle={"seed": 2})
    assert became(old, new, "s_segment") == {(0, 0), (1, 1), (None, 2)}


def test_rows_are_read_once_and_shared_generations_never(made, monkeypatch):
    old, new = made([{"v": 1}]), made([{"v": 2}])
    same = made([{"v": 1}], rows={"key": "v"})
    first = earlier_ids(old, new)
    monkeypatch.delattr(SplitReader, "read_blocks")
    assert earlier_ids(old, new) == first == [-1]
    assert earlier_ids(old, same) == [0]


def test_rows_with_keys_of_their_own_are_paired_by_reading_the_key_alone(made, monkeypatch):
    old, new = (made([{"id": n, "v": n + add} for n in range(5)], rows=KEY) for add in (0, 1))
    read, wanted = SplitReader.read_blocks, []
    monkeypatch.setattr(SplitReader, "read_blocks", lambda *a: wanted.append(a[3]) or read(*a))
    assert sorted(earlier_ids(old, new)) == list(range(5))
    assert wanted == [["id"], ["id"]]


def test_the_key_is_the_default_group_of_a_holdout(tmp_path):
    files = {"a.jsonl": lines({"id": n // 4, "v": n} for n in range(200))}

    def held_out(name, **rows):
        data = Dataset(build(tmp_path / name, files, rows=rows), "validation")
        return set(data.to_arrow()["v"].to_pylist())

    by_key = held_out("key", key="id", holdout={"fraction": 0.5})
    assert by_key == held_out("by", holdout={"fraction": 0.5, "by": "id"})
    assert by_key != held_out("record", key="id", holdout={"fraction": 0.5, "by": None})


def test_naming_a_key_rewrites_no_shard(tmp_path):
    before = Dataset(build(tmp_path, {"a.csv": "Doc ID,v\n1,2\n"})).reader
    after = Dataset(build(tmp_path, rows={"key": "doc_id"})).reader
    assert after.generations == before.generations
    assert (before.manifest.key, after.manifest.key) == (None, "Doc ID")
    assert b'"key"' not in before.manifest.to_bytes()
    with pytest.raises(Error, match=r"rows.key: train/a.csv has no column 'docs_id'.*'Doc ID'"):
        build(tmp_path, rows={"key": "docs_id"})


def test_a_misspelt_key_is_refused_before_the_rest_is_read(made):
    content = lines({"ident": n} for n in range(1500)) + "{broken\n"
    with pytest.raises(Error, match=r"has no column 'idnt'. Did you mean 'ident'\?"):
        made({"a.jsonl": content}, rows={"key": "idnt"})


def test_only_train_needs_the_key(made):
    sources = {"train": [{"url": "raw/a.csv"}], "test": [{"url": "raw/b.csv"}]}
    data = made({"a.csv": "id,v\n1,2\n", "b.csv": "v\n3\n"}, rows=KEY, sources=sources)
    assert data.reader.manifest.key == "id"


@pytest.mark.parametrize("column", [{"drop": True}, {"type": "text", "tokenizer": "bytes"}])
def test_a_key_must_be_stored_whole(made, column):
    with pytest.raises(Error, match=r"rows\.key needs the values of 'id' as they are"):
        made([{"id": "a", "v": 1}], rows=KEY, columns={"id": column})


RECORDS = st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=30)


@given(RECORDS, RECORDS)
def test_matching_pairs_as_many_rows_as_it_can_and_changes_as_few(old, new):
    records = [[(*hashes, n) for n, hashes in enumerate(side)] for side in (old, new)]
    old_records, new_records = (np.array(side, row_matching._RECORD) for side in records)
    for side in (old_records, new_records):
        side["identity"] = combined(side["identity"], np.zeros(len(side), np.uint64))
    found = row_matching._match(old_records, new_records)
    assert sorted([*found.old, *found.removed]) == list(range(len(old)))
    assert sorted([*found.new, *found.added]) == list(range(len(new)))
    assert all(old[a][0] == new[b][0] for a, b in zip(found.old, found.new, strict=True))
    alike = Counter(row[0] for row in old) & Counter(row[0] for row in new)
    equal = Counter(row[::2] for row in old) & Counter(row[::2] for row in new)
    assert (len(found.old), np.sum(~found.is_changed)) == (alike.total(), equal.total())


def test_the_rows_that_a_map_makes_from_one_record_are_told_apart(tmp_path):
    def built(seed):
        (root := tmp_path / str(seed)).mkdir()
        (root / "prep.py").write_text("def tens(r):\n  return [{'v': v} for v in range(10)]\n")
        params = {"rows": {"map": "prep:tens"}, "shuffle": {"seed": seed}}
        return Dataset(build(root, {"a.csv": "v\n1\n"}, **params))

    assert became(built(1), built(2)) == {(v, v) for v in range(10)}
