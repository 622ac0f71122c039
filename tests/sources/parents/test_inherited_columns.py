"""A child has its parent's columns: the same values, types, classes and tokenizers."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardmill import Dataset, Error
from tests.building import build
from tests.real_tokenizers import BERT, SMOL, fetch

ROWS = 24
TEXT = {"type": "text", "tokenizer": BERT, "max_length": 12}
CHAT = {"type": "chat", "tokenizer": SMOL}


def png(number):
    Image.new("L", (4, 4), number).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def record(n):
    return {
        "id": n,
        "text": f"Row number {n} " + "goes on " * (n % 7),
        "words": ["Unbelievably", "Ann", f"w{n}"],
        "tags": ["O", "PER", "RARE" if n == 23 else "O"],
        "talk": [{"role": "user", "content": f"Hi {n}"}, {"role": "assistant", "content": "Yes"}],
        "animal": ["zebra", "cat", "ant"][n % 3],
        "digit": n % 10,
        "size": [7, 3][n % 2],
        "topics": ["b", "a", "c"][: n % 4],
        "grid": [[n, 1, 2], [3, 4, 5]],
        "steps": [[0.5, n]] * (n % 3 + 1),
        "photo": png(n),
        "extra": {"n": n},
    }


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    fetch()
    columns = {
        "text": TEXT,
        "words": {"type": "text", "tokenizer": BERT, "tags": "tags"},
        "talk": CHAT,
        "animal": {"type": "label", "classes": ["zebra", "unused", "cat", "ant"]},
        "digit": {"type": "label"},
        "size": {"type": "label", "classes": [7, 3]},
        "topics": {"type": "label", "multiple": True},
        "grid": {"type": "tensor", "dtype": "int16"},
        "steps": {"type": "sequence", "dtype": "float16"},
        "photo": {"type": "image"},
        "extra": {"type": "json"},
    }
    files = {"a.parquet": pa.Table.from_pylist([record(n) for n in range(ROWS)])}
    folder = tmp_path_factory.mktemp("parent")
    return build(folder, files, columns=columns, rows={"key": "id"}, index={"length": "talk"})


def derived(folder, parent, entry=None, **params):
    sources = {"train": [{"dataset": str(parent), **(entry or {})}]}
    return Dataset(build(folder, sources=sources, **params))


def by_id(data):
    return {row["id"]: row for row in data.to_arrow().to_pylist()}


def check_alike(child, parent, ids):
    assert child.columns == parent.columns
    assert list(child.columns) == list(parent.columns)
    assert child.classes == parent.classes
    assert (child.reader.manifest.key, child.reader.manifest.length) == ("id", "talk")
    assert by_id(child) == {n: row for n, row in by_id(parent).items() if n in ids}
    assert child.chat_template() == parent.chat_template()
    assert child.tokenizer("text").to_str() == parent.tokenizer("text").to_str()


def test_a_subset_has_its_parents_columns_and_all_its_classes(parent, tmp_path):
    where = "animal = 'cat' AND id < 8"
    child = derived(tmp_path, parent, {"where": where})
    check_alike(child, Dataset(parent), {1, 4, 7})
    [named] = child.record()["parents"]
    assert (named["revision"], named["where"]) == (Dataset(parent).revision, where)
    assert json.loads(json.dumps(child.record())) == child.record()


def test_a_table_from_to_arrow_keeps_them_too(parent, tmp_path):
    data = Dataset(parent)
    child = Dataset(build(tmp_path, {"t.parquet": data.select(range(5)).to_arrow()}))
    check_alike(child, data, {row["id"] for row in data[:5]})


def test_a_map_gets_the_text_and_adds_to_untouched_columns(parent, tmp_path):
    (tmp_path / "score.py").write_text(
        "def add(row):\n"
        "    plain = row.pop('plain')\n"
        "    return {**row, 'start': plain[:12], 'vector': [len(row['animal']), 0.5]}\n"
    )
    data = Dataset(parent)
    child = derived(tmp_path, parent, {"decode": {"text": "plain"}}, rows={"map": "score:add"})
    assert {name: child.columns[name] for name in data.columns} == data.columns
    assert (child.classes, child.reader.manifest.length) == (data.classes, "talk")
    for n, row in by_id(child).items():
        assert row.pop("start") == record(n)["text"][:12]
        assert row.pop("vector") == [len(record(n)["animal"]), 0.5]
        assert row == by_id(data)[n]


def test_a_map_that_cuts_tokens_but_not_their_mask_is_refused(parent, tmp_path):
    (tmp_path / "cut.py").write_text("def cut(row):\n    return {**row, 'talk': row['talk'][:3]}\n")
    with pytest.raises(Error, match="'talk_loss' must have an item for each token of 'talk'"):
        derived(tmp_path, parent, rows={"map": "cut:cut"})


def test_raw_files_beside_a_parent_are_tokenized_alike(parent, tmp_path):
    data = Dataset(parent)
    new = {name: record(1)[name] for name in ("text", "talk", "words", "tags")}
    sources = {"train": [{"dataset": str(parent)}, {"url": "raw"}]}
    files = {"new.jsonl": json.dumps({**new, "id": 99, "animal": "bee"})}
    columns = {
        "text": TEXT,
        "talk": CHAT,
        "words": {"type": "text", "tokenizer": BERT, "tags": "tags"},
        "animal": {"type": "label"},
    }
    child = Dataset(build(tmp_path, files, sources=sources, columns=columns, rows={"dedup": True}))
    rows = by_id(child)
    for name in (*new, "talk_loss"):
        assert rows[99][name] == rows[1][name]
    assert rows.pop(99)["animal"] == 4
    assert child.classes == data.classes | {"animal": [*data.classes["animal"], "bee"]}
    assert (rows, child.columns) == (by_id(data), data.columns)


def test_a_shorter_max_length_keeps_the_last_special_token(parent, tmp_path):
    child = derived(tmp_path, parent, columns={"text": TEXT | {"max_length": 5}})
    whole = by_id(Dataset(parent))[6]["text"]
    assert by_id(child)[6]["text"] == [*whole[:4], whole[-1]]


def test_another_tokenizer_needs_the_text(parent, tmp_path):
    columns = {"text": {"type": "text", "tokenizer": "bytes"}}
    with pytest.raises(Error, match=r"has another tokenizer.*decode: \{text: text\}"):
        derived(tmp_path, parent, columns=columns)
    child = derived(tmp_path, parent, {"decode": {"text": "text"}}, columns=columns)
    assert bytes(by_id(child)[1]["text"]) == b"Row number 1 goes on"


def test_a_dropped_or_redeclared_column_leaves_its_follower_plain(parent, tmp_path):
    columns = {"words": {"drop": True}, "talk": {"type": "sequence"}}
    child = derived(tmp_path, parent, columns=columns)
    assert not child.columns["talk"].tokenizer
    for name in ("tags", "talk_loss"):
        assert (child.columns[name].type, child.columns[name].follows) == ("sequence", None)
        assert by_id(child)[2][name] == by_id(Dataset(parent))[2][name]


def small(folder, text, classes=None, tokenizer="bytes", **params):
    columns = {
        "text": {"type": "text", "tokenizer": tokenizer},
        "kind": {"type": "label", "classes": classes},
    }
    return build(folder, {"a.csv": f"text,kind\n{text}"}, columns=columns, **params)


def named(data):
    classes = data.classes["kind"]
    return {bytes(row["text"]).decode(): classes[row["kind"]] for row in data[:]}


def test_two_parents_match_their_classes_by_name(tmp_path, caplog):
    one = small(tmp_path / "one", "p,x\nq,y\n", ["y", "x"])
    two = small(tmp_path / "two", "r,x\ns,z\n", ["x", "z"])
    sources = {"train": [{"dataset": "../one"}, {"dataset": "../two"}]}
    child = Dataset(build(tmp_path / "child", sources=sources))
    assert named(child) == named(Dataset(one)) | named(Dataset(two))
    assert child.classes == {"kind": ["y", "x", "z"]}
    assert "'x' of column 'kind' is 0 in a parent, but 1 here" in caplog.text
    assert [own.project for own in child.parents] == ["../one", "../two"]


def test_two_parents_with_different_tokenizers_are_refused(tmp_path):
    small(tmp_path / "one", "p,x\n")
    small(tmp_path / "two", "r,x\n", tokenizer="bpe")
    sources = {"train": [{"dataset": "../one"}, {"dataset": "../two"}]}
    with pytest.raises(Error, match="'text' differs in its tokenizer between train/"):
        build(tmp_path / "child", sources=sources)


def test_a_child_follows_its_parents_new_numbers_and_tokenizer(tmp_path):
    for classes, tokenizer in ((["x", "y"], "bytes"), (["w", "y", "x"], "bpe")):
        data = Dataset(small(tmp_path / "parent", "p,x\nq,y\n", classes, tokenizer))
        child = derived(tmp_path / "child", "../parent", {"rev": data.revision})
        assert (child.classes, child.columns) == (data.classes, data.columns)
        assert sorted(child.to_arrow().to_pylist(), key=str) == sorted(
            data.to_arrow().to_pylist(), key=str
        )


def test_a_tokenizer_is_stored_once_and_found_though_its_generation_gives_no_row(tmp_path):
    small(tmp_path / "parent", "p,x\n", tokenizer="bpe")
    (tmp_path / "parent/raw/b.csv").write_text("text,kind\nq,y\n")
    data = Dataset(small(tmp_path / "parent", "p,x\n", tokenizer="bpe"))
    child = derived(tmp_path / "child", "../parent", {"where": "kind = 'y'"})
    assert (child.columns, len(child)) == (data.columns, 1)
    assert child.tokenizer().decode(child[0]["text"]) == "q"
    files = sorted((tmp_path / "child/data/downloads/train").iterdir())
    assert [b"added_tokens" in path.read_bytes() for path in files] == [True, False]


def test_unlabelled_rows_stay_unlabelled(tmp_path):
    features = {"info": {"features": {"kind": {"_type": "ClassLabel", "names": ["a", "b"]}}}}
    table = pa.table(
        {"id": [0, 1], "kind": [-1, 1]}, metadata={"huggingface": json.dumps(features)}
    )
    for name, column in (("named", {}), ("numbered", {"num_classes": 3})):
        columns = {"kind": {"type": "label", **column}}
        data = Dataset(build(tmp_path / name, {"a.parquet": table}, columns=columns))
        child = derived(tmp_path / f"{name}-child", f"../{name}")
        assert (by_id(child), child.classes) == (by_id(data), data.classes)


def test_a_holdout_keeps_the_segments_of_a_parents_record_together(tmp_path):
    table = {"id": range(40), "text": [f"{n:03}" * 4 for n in range(40)]}
    columns = {"text": {"type": "text", "tokenizer": "bytes", "max_length": 5, "overflow": "split"}}
    build(tmp_path / "parent", {"a.parquet": table}, columns=columns, rows={"key": "id"})
    rows = {"holdout": {"fraction": 0.5}}
    for name, declared in (("plain", {}), ("declared", columns)):
        train = derived(tmp_path / name, "../parent", rows=rows, columns=declared)
        counts = np.bincount(train.to_arrow()["id"])
        assert set(counts) == {0, 3}


def test_a_description_that_no_longer_fits_or_is_damaged(tmp_path):
    table = Dataset(small(tmp_path / "parent", "p,x\n")).to_arrow()
    as_text = table.schema.field("text").with_type(pa.string())
    child = build(tmp_path / "child", {"a.parquet": table.set_column(0, as_text, [["p"]])})
    assert Dataset(child).columns["text"].tokenizer is None
    shutil.rmtree(child / "raw")
    newer = as_text.with_metadata({"shardmill.column": '{"format_version": 9}'})
    (child / "raw").mkdir()
    pq.write_table(table.set_column(0, newer, [["p"]]), child / "raw" / "a.parquet")
    with pytest.raises(Error, match=r"a\.parquet, column 'text'.*version 9.*Upgrade"):
        build(child)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"split": "trian"}, "no split 'trian'.*Did you mean 'train'"),
        ({"where": "animl = 'cat'"}, "animl.*Did you mean 'animal'"),
        ({"decode": {"txet": "plain"}}, "no column 'txet'. Did you mean 'text'"),
        ({"decode": {"animal": "plain"}}, "'animal' is not tokenized"),
        ({"decode": {"text": "id"}}, "the name 'id' is taken"),
        ({"decode": {"talk": "talk"}}, "'talk_loss' has an item for each token"),
        ({"rev": "data-v3"}, "has no revision 'data-v3'"),
        ({"dataset": "../nowhere"}, "is not a folder"),
        ({"dataset": "."}, "cannot be its own parent"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_pinned(parent, tmp_path, entry, message):
    with pytest.raises(Error, match=rf"sources.train\[0\]: dataset .*{message}"):
        derived(tmp_path, parent, entry)
    assert not (tmp_path / "sources.lock").exists()


@pytest.mark.parametrize("start", ["https://me:hunter2@", "https://hunter2@", "ssh://me:hunter2@"])
def test_credentials_in_a_git_url_are_refused_and_not_repeated(tmp_path, start):
    with pytest.raises(Error, match="holds credentials") as refusal:
        derived(tmp_path, f"{start}127.0.0.1:1/corpus.git")
    assert "hunter2" not in str(refusal.value)
