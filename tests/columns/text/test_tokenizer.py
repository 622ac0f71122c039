import sys

import pytest

from shardmill import Error
from tests.real_tokenizers import BERT, GPT2, load
from tests.shards.stored import catalog, column, digests, rows, shuffled

EOS = "<|endoftext|>"
TEXTS = [
    "A short one.",
    "",
    "Steps:\n\n1. Zürich  2024 🙂, and then a few more words than fit",
    None,
]
FILES = {"a.parquet": {"id": range(4), "text": TEXTS}}


def text(**keys):
    return {"text": {"type": "text", **keys}}


def test_eos_ends_each_text_even_if_it_is_truncated(tmp_path):
    tokenizer = load(GPT2)
    ids, end = tokenizer(TEXTS[:3])["input_ids"], [tokenizer.eos_token_id]
    root = shuffled(tmp_path, FILES, columns=text(tokenizer=GPT2, eos=EOS))
    assert column(root, "text") == [*(row + end for row in ids), None]
    shuffled(root, columns=text(tokenizer=GPT2, eos=EOS, max_length=6))
    assert column(root, "text") == [*(row[:5] + end for row in ids), None]


def test_of_a_texts_segments_only_the_last_has_eos(tmp_path):
    columns = text(tokenizer="bytes", eos="\0", max_length=4, overflow="split")
    root = shuffled(tmp_path, {"a.csv": "text\nabcdef\n"}, columns=columns)
    assert sorted(bytes(row["text"]) for row in rows(root)) == [b"abcd", b"ef\0"]


def test_eos_is_not_doubled_where_the_tokenizer_adds_it(tmp_path):
    root = shuffled(tmp_path, FILES, columns=text(tokenizer=BERT, eos="[SEP]"))
    assert column(root, "text")[:3] == load(BERT)(TEXTS[:3])["input_ids"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tokenizer": GPT2, "eos": "<|endoftxt|>"}, r"not one of.*Did you mean '<\|endoftext\|>'"),
        ({"tokenizer": "bpe", "eos": "</s>"}, "bpe.special_tokens"),
        ({"tokenizer": "bytes", "eos": EOS}, "one ASCII character"),
        ({"eos": EOS}, "Add tokenizer"),
        ({"tokenizer": "./gone"}, "gone/tokenizer.json cannot be read"),
    ],
)
def test_an_eos_or_a_folder_that_does_not_exist_is_refused(tmp_path, keys, message):
    with pytest.raises(Error, match=message):
        shuffled(tmp_path, FILES, columns=text(**keys))


def test_a_saved_folder_needs_no_transformers_and_its_edits_are_followed(tmp_path, monkeypatch):
    tokenizer = load(GPT2, add_prefix_space=True)
    for added in ([], ["Zürich"]):
        tokenizer.add_tokens(added)
        tokenizer.save_pretrained(tmp_path / "saved")
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "transformers", None)
            root = shuffled(tmp_path, FILES, columns=text(tokenizer="saved"))
        assert column(root, "text")[:3] == tokenizer(TEXTS[:3])["input_ids"]


def test_a_tokenizer_is_pinned_and_stored_once_for_all_its_columns(tmp_path):
    columns = {name: {"type": "text", "tokenizer": BERT} for name in "ab"}
    root = shuffled(tmp_path, {"a.csv": "a,b\nx,y\n"}, columns=columns)
    assert catalog(root).columns["a"].tokenizer == catalog(root).columns["b"].tokenizer
    assert sum("tokenizer" in name for name in digests(root)) == 1
    assert (root / "columns.lock").read_text().count("BertNormalizer") == 1
