import json
import shutil
import sys

import pytest
from huggingface_hub import hf_hub_download

from shardmill import Error
from tests.real_tokenizers import BERT, GPT2, SMOL, load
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


def test_a_folders_edits_are_followed_and_its_pin_needs_no_transformers(tmp_path, monkeypatch):
    tokenizer = load(GPT2, add_prefix_space=True)
    for added in ([], ["Zürich"]):
        tokenizer.add_tokens(added)
        tokenizer.save_pretrained(tmp_path / "saved")
        root = shuffled(tmp_path, FILES, columns=text(tokenizer="saved"))
        assert column(root, "text")[:3] == tokenizer(TEXTS[:3])["input_ids"]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        shuffled(root, columns=text(tokenizer="saved", max_length=2))
    assert column(root, "text")[0] == tokenizer(TEXTS[0])["input_ids"][:2]


def test_a_name_a_downloaded_folder_and_its_file_all_give_the_ids_of_transformers(tmp_path):
    (folder := tmp_path / "copy").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(SMOL, name), folder / name)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["added_tokens_decoder"]["49152"] = {"content": "<tool_call>", "special": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    said, names = "total:  100 <tool_call>", {"a": SMOL, "b": "copy", "c": "copy/tokenizer.json"}
    columns = {key: {"type": "text", "tokenizer": name} for key, name in names.items()}
    (row,) = rows(shuffled(tmp_path, {"a.parquet": {k: [said] for k in names}}, columns=columns))
    assert row["a"] == load(SMOL)(said)["input_ids"]
    assert row["b"] == row["c"] == load(folder)(said)["input_ids"]
    assert row["b"][-1] == 49152


def test_start_and_end_tokens_that_a_text_has_are_not_added_again(tmp_path):
    table = {"one": ["[CLS] a b [SEP]"], "ended": [f"a{EOS}"], "pair": ["[CLS] a [SEP]"]}
    columns = {
        "one": {"type": "text", "tokenizer": BERT},
        "ended": {"type": "text", "tokenizer": GPT2, "eos": EOS},
        "pair": {"type": "text", "tokenizer": BERT, "pair": "second"},
    }
    files = {"a.parquet": table | {"second": ["b [SEP]"]}}
    (row,) = rows(shuffled(tmp_path, files, columns=columns))
    bert = load(BERT)
    assert row["one"] == bert("a b")["input_ids"]
    assert row["ended"] == load(GPT2)(f"a{EOS}")["input_ids"]
    assert row["pair"] == bert("a", "b")["input_ids"]
    assert row["pair_type_ids"] == bert("a", "b")["token_type_ids"]


def test_each_side_of_a_translation_gets_the_language_that_it_must_name(tmp_path):
    from transformers import NllbTokenizer

    tokenizer = NllbTokenizer(src_lang="fra_Latn", tgt_lang="deu_Latn")
    tokenizer.save_pretrained(tmp_path / "saved")

    def built(**target):
        plain = {"type": "text", "tokenizer": "saved"}
        columns = {"fr": plain | {"src_lang": "fra_Latn"}, "de": plain | target}
        return rows(shuffled(tmp_path, {"a.csv": "fr,de\nun,ein\n"}, columns=columns))

    theirs = tokenizer("un", text_target="ein")
    assert built(tgt_lang="deu_Latn") == [{"fr": theirs["input_ids"], "de": theirs["labels"]}]
    assert theirs["input_ids"][0] != theirs["labels"][0]
    with pytest.raises(Error, match="columns.de.tokenizer.*as tgt_lang"):
        built()
    with pytest.raises(Error, match="'deu_latn' is not one of its codes.*'deu_Latn'"):
        built(tgt_lang="deu_latn")


def test_words_get_their_spaces_under_a_tokenizer_that_would_join_them(tmp_path):
    words, columns = ["Flight", "to", "Ouagadougou"], text(tokenizer=GPT2, tags="ner")
    files = {"a.parquet": {"text": [words], "ner": [["O", "O", "LOC"]]}}
    (row,) = rows(shuffled(tmp_path, files, columns=columns))
    theirs = load(GPT2, add_prefix_space=True)(words, is_split_into_words=True)
    assert row["text"] == theirs["input_ids"]


def test_a_tokenizer_is_pinned_and_stored_once_for_all_its_columns(tmp_path):
    columns = {name: {"type": "text", "tokenizer": BERT} for name in "ab"}
    root = shuffled(tmp_path, {"a.csv": "a,b\nx,y\n"}, columns=columns)
    assert catalog(root).columns["a"].tokenizer == catalog(root).columns["b"].tokenizer
    assert sum("tokenizer" in name for name in digests(root)) == 1
    assert (root / "columns.lock").read_text().count("BertNormalizer") == 1
