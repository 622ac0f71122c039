"""A special token that is typed in a text column stays text."""

import json

import pyarrow as pa
import pytest
import tokenizers
from tokenizers import models, pre_tokenizers

from shardmill import Error
from shardmill.base.remarks import collecting
from shardmill.columns.text.engine import using_engine
from shardmill.columns.text.typed_tokens import open_encoder
from shardmill.formats.corrections import TOKENIZER
from shardmill.params.parser import load_params
from shardmill.project import Project
from shardmill.shards.built import is_current
from tests.columns.text.families import EOS, FAMILIES, definition, odd_strings
from tests.real_tokenizers import BERT, GPT2, load
from tests.shards.stored import catalog, rows, shuffled


def encoded(tokenizer, texts, eos=None):
    return open_encoder(tokenizer, eos, False).texts(pa.array(texts, pa.string())).to_pylist()


@pytest.mark.parametrize("threads", [0, 1])
@pytest.mark.parametrize("family", FAMILIES)
def test_ids_are_those_of_the_library_when_it_splits_special_tokens(family, threads):
    reference = tokenizers.Tokenizer.from_str(definition(family))
    reference.encode_special_tokens = True
    # This one overlaps a special token, which hides it from the library even when that is text.
    texts = [f"a{text}b" for text in odd_strings(200) if "g<s" not in text]
    with collecting() as remarks, using_engine(threads):
        found = encoded(definition(family), [None, *texts])
    assert found == [None, *(own.ids for own in reference.encode_batch(texts))]
    assert ("fastokens" in remarks.tokenized) == bool(threads)
    assert "`control_tokens: true`" in remarks.messages()[0]


@pytest.mark.parametrize("control_tokens", [False, True])
def test_texts_pairs_and_words_get_the_ids_of_transformers(tmp_path, control_tokens):
    said, words = "a [SEP] b [MASK] [UNK] ☃", ["a", "[SEP]", "b"]
    table = {"one": [said], "pair": [said], "second": ["[CLS] c"], "words": [words]}
    text = {"type": "text", "tokenizer": BERT, "control_tokens": control_tokens}
    columns = {"one": text, "pair": text | {"pair": "second"}, "words": text | {"tags": "tags"}}
    files = {"a.parquet": table | {"tags": [["X", "Y", "Z"]]}}
    (row,) = rows(shuffled(tmp_path, files, columns=columns))
    bert = load(BERT, split_special_tokens=not control_tokens)
    assert row["one"] == bert(said)["input_ids"]
    assert row["pair"] == bert(said, "[CLS] c")["input_ids"]
    assert row["pair_type_ids"] == bert(said, "[CLS] c")["token_type_ids"]
    assert row["words"] == bert(words, is_split_into_words=True)["input_ids"]
    assert [tag for tag in row["tags"] if tag >= 0] == [0, 1, 2]
    assert row["one"].count(bert.sep_token_id) == 1 + control_tokens


def test_a_texts_own_end_token_is_the_one_that_it_gets():
    ours = encoded(definition("gpt2"), [f"a{EOS}b{EOS}", f"a{EOS}b"], EOS)
    theirs = load(GPT2, split_special_tokens=True)(f"a{EOS}b")["input_ids"]
    assert ours == [[*theirs, 50256]] * 2


def test_a_token_that_is_only_added_stays_whole():
    think = tokenizers.Tokenizer.from_str(definition("qwen")).token_to_id("<think>")
    assert encoded(definition("qwen"), [f"<think>{EOS}"])[0][0] == think


def test_a_vocabulary_that_holds_the_token_as_t5s_does_spells_it_out():
    pieces = ["<unk>", "</s>", "▁", "<", "/", "s", ">", "a"]
    t5 = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    t5.pre_tokenizer = pre_tokenizers.Metaspace()
    t5.add_special_tokens(pieces[:2])
    assert encoded(t5.to_str(), ["a</s>a?"], "</s>") == [[2, 7, 3, 4, 5, 6, 7, 0, 1]]


def test_a_trained_tokenizer_spells_its_special_tokens_though_it_learnt_one_as_a_word(tmp_path):
    bpe = {"vocab_size": 300, "special_tokens": ["<pad>", "END"]}
    columns = {"text": {"type": "text", "tokenizer": "bpe", "bpe": bpe}}
    root = shuffled(tmp_path, {"a.csv": "text\n" + "END<pad>ENDING\n" * 5}, columns=columns)
    (trained,) = json.loads((root / "columns.lock").read_text())["tokenizers"].values()
    ids = rows(root)[0]["text"]
    assert min(ids) > 1 and tokenizers.Tokenizer.from_str(trained).decode(ids) == "END<pad>ENDING"


def test_a_token_that_has_no_other_spelling_makes_a_bad_record(tmp_path):
    column = {"type": "text", "tokenizer": "bpe", "bpe": {"special_tokens": ["|"]}}
    with pytest.raises(Error, match=r"line 3.*cannot spell.*control_tokens: true"):
        shuffled(tmp_path, {"a.csv": "text\na\nb|c\n"}, columns={"text": column})


@pytest.mark.parametrize(("tokenizer", "stays"), [("bytes", True), ("bpe", False)])
def test_an_earlier_generation_is_built_again_only_if_it_had_a_tokenizer(
    tmp_path, tokenizer, stays
):
    columns = {"text": {"type": "text", "tokenizer": tokenizer}}
    root = shuffled(tmp_path, {"a.csv": "text\na\n"}, columns=columns)
    (generation,) = catalog(root).splits["train"].generations
    params = load_params(Project(root))
    assert is_current(generation, params)
    generation.built_from.corrections.pop(TOKENIZER, None)
    assert is_current(generation, params) == stays
