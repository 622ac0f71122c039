import json
import random

import pyarrow as pa
import pytest

import shardmill
from shardmill import Error
from tests.building import build
from tests.real_tokenizers import BERT, GPT2, SMOL, load
from tests.shards.stored import catalog, column, rows, shuffled

WORDS = ["the", "Zürich's", "unbelievably", "1,984", "东京", "🙂", "a-b", "EU", "."]
TAGS = ["B-LOC", "I-LOC", "O"]


def sentences(count, seed, longest=12):
    rng = random.Random(seed)
    return [rng.choices(WORDS, k=rng.randint(0, longest)) for _ in range(count)]


def lines(**columns):
    records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return "".join(json.dumps({"id": n, **record}) + "\n" for n, record in enumerate(records))


def tagged(count=60):
    words, rng = sentences(count, 0), random.Random(1)
    return words, [rng.choices(TAGS, k=len(row)) for row in words]


def aligned(encoded, row, tags):
    words = encoded.word_ids(row)
    return [
        -100 if word is None or word in words[:n] else TAGS.index(tags[word])
        for n, word in enumerate(words)
    ]


@pytest.mark.parametrize(
    ("name", "limit", "side"),
    [(BERT, None, "right"), (BERT, 16, "right"), (BERT, 15, "left"), (GPT2, 9, "right")],
)
def test_pairs_have_the_ids_and_types_of_transformers(tmp_path, name, limit, side):
    first, second = ([" ".join(row) for row in sentences(200, seed)] for seed in (0, 1))
    keys = {"tokenizer": name, "pair": "b", "max_length": limit, "truncate_side": side}
    files = {"a.jsonl": lines(a=first, b=second)}
    root = shuffled(tmp_path, files, columns={"a": {"type": "text", **keys}})
    theirs = load(name, truncation_side=side)(
        first, second, truncation=bool(limit), max_length=limit, return_token_type_ids=True
    )
    assert column(root, "a") == theirs["input_ids"]
    assert column(root, "a_type_ids") == theirs["token_type_ids"]
    assert column(root, "b") == second


@pytest.mark.parametrize(("name", "limit"), [(BERT, None), (BERT, 10), (GPT2, 10), (SMOL, None)])
def test_a_words_first_piece_has_its_tag(tmp_path, name, limit):
    words, tags = tagged()
    columns = {"words": {"type": "text", "tokenizer": name, "tags": "ner", "max_length": limit}}
    root = shuffled(tmp_path, {"a.jsonl": lines(words=words, ner=tags)}, columns=columns)
    tokenizer = load(name) if name == BERT else load(name, add_prefix_space=True)
    theirs = tokenizer(words, is_split_into_words=True, truncation=bool(limit), max_length=limit)
    assert column(root, "words") == theirs["input_ids"]
    assert column(root, "ner") == [aligned(theirs, n, own) for n, own in enumerate(tags)]
    assert list(catalog(root).classes["ner"]) == TAGS


def test_tags_are_split_padded_and_packed_in_step_with_their_words(tmp_path):
    words, tags = tagged()
    keys = {"tokenizer": BERT, "tags": "ner", "max_length": "p50", "overflow": "split"}
    columns = {"words": {"type": "text", **keys}}
    root = build(tmp_path, {"a.jsonl": lines(words=words, ner=tags)}, columns=columns)
    theirs = load(BERT)(words, is_split_into_words=True)
    expected = [
        pair
        for n, own in enumerate(tags)
        for pair in list(zip(theirs["input_ids"][n], aligned(theirs, n, own), strict=True))[1:-1]
    ]
    stored = sorted(rows(root), key=lambda row: (row["id"], row["words_segment"]))
    inner = [p for row in stored for p in list(zip(row["words"], row["ner"], strict=True))[1:-1]]
    assert inner == expected and len(stored) > len(words)

    data = shardmill.Dataset(root)
    everything = sorted(p for row in stored for p in zip(row["words"], row["ner"], strict=True))
    for settings in ({}, {"pack": 64}, {"pack": 16, "cut": True}):
        found = []
        for batch in shardmill.Loader(data, batch_size=4, columns=["words", "ner"], **settings):
            real = batch["words_mask"]
            assert (batch["ner"][~real] == -100).all()
            found += zip(batch["words"][real].tolist(), batch["ner"][real].tolist(), strict=True)
        assert sorted(found) == everything


@pytest.mark.parametrize("is_declared", [False, True])
def test_numbered_tags_take_their_names_from_the_file_or_from_params(tmp_path, is_declared):
    names = ["O", "B-LOC"]
    feature = {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner": feature}}})}
    table = pa.table({"id": [0], "words": [["in", "Paris"]], "ner": [[0, 1]]})
    columns = {"words": {"type": "text", "tokenizer": BERT, "tags": "ner"}}
    if is_declared:
        columns["ner"] = {"type": "label", "classes": names}
    files = {"a.parquet": table if is_declared else table.replace_schema_metadata(metadata)}
    root = shuffled(tmp_path, files, columns=columns)
    assert column(root, "ner") == [[-100, 0, 1, -100]]
    assert list(catalog(root).classes["ner"]) == names
    assert catalog(root).splits["train"].generations[0].class_counts == {"ner": (1, 1)}


def test_rows_that_cannot_be_aligned_are_named_or_counted(tmp_path):
    words = [["a", "b"], ["a"], None, ["\u200b", "a"]]
    files = {"a.jsonl": lines(words=words, ner=[["O"], None, ["O"], ["X", "O"]])}
    columns = {"words": {"type": "text", "tokenizer": BERT, "tags": "ner"}}
    with pytest.raises(Error, match=r"a.jsonl, line \d: text column 'words'"):
        shuffled(tmp_path, files, columns=columns)
    root = shuffled(tmp_path, columns=columns, rows={"max_bad": 3})
    generation = catalog(root).splits["train"].generations[0]
    assert "it has 2 words but 1 tags" in (root / generation.quarantine.path).read_text()
    assert generation.counts == {"words in 'words' gave no token, and so lost their tag": 1}
    assert column(root, "ner") == [[-100, 0, -100]]


def test_cells_of_a_table_serve_as_words_and_tags(tmp_path):
    files = {
        "a.csv": 'id,words,ner\n0,in Paris,O LOC\n1,"[""in"", ""Paris""]","[""O"", ""LOC""]"\n'
    }
    columns = {"words": {"type": "text", "tokenizer": BERT, "tags": "ner"}}
    assert column(shuffled(tmp_path, files, columns=columns), "ner") == [[-100, 1, 0, -100]] * 2


def test_a_dropped_partner_is_still_encoded(tmp_path):
    columns = {"a": {"type": "text", "tokenizer": BERT, "pair": "b"}, "b": {"drop": True}}
    (row,) = rows(shuffled(tmp_path, {"a.csv": "A,B\nyes,007\n"}, columns=columns))
    theirs = load(BERT)("yes", "007")
    assert row == {"a": theirs["input_ids"], "a_type_ids": theirs["token_type_ids"]}


@pytest.mark.parametrize(
    ("keys", "others", "message"),
    [
        ({"pair": "b", "tokenizer": "bytes"}, {}, "pair needs a tokenizer"),
        ({"pair": "b", "tags": "c"}, {}, "pair or tags, not both"),
        ({"pair": "a"}, {}, "names the column itself"),
        ({"pair": "bb"}, {}, "line 2.*no 'bb'.*Did you mean 'b'"),
        ({"pair": "b", "max_length": 3}, {}, "leaves no room beside the 3 special tokens"),
        ({"pair": "b"}, {"b": {"type": "label"}}, "columns.b .* should have type text"),
        ({"pair": "b"}, {"a_type_ids": {"type": "number"}}, "a_type_ids"),
        ({"tags": "b"}, {"b": {"drop": True}}, "columns.b .* should have type label"),
    ],
)
def test_keys_that_cannot_work_together_are_refused(tmp_path, keys, others, message):
    columns = {"a": {"type": "text", "tokenizer": BERT, **keys}, **others}
    with pytest.raises(Error, match=message):
        shuffled(tmp_path, {"a.csv": "a,b\nx,y\n"}, columns=columns)
