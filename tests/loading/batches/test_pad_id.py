"""Tokens are padded with their tokenizer's pad id."""

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from shardmill import Dataset, Loader, Padding
from shardmill.columns.text.pretrained import Pretrained
from shardmill.formats.columns_lock import ColumnsLock
from tests import real_tokenizers
from tests.building import build

WORDS = ["a", "b", "<end>", "<gap>"]
TABLE = {"text": ["a", "a b b", "b b"]}


def save_tokenizer(folder, pad_token):
    backend = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(WORDS[2:])
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad_token).save_pretrained(folder)


def built(folder, **keys):
    columns = {"text": {"type": "text", **keys}}
    return Dataset(build(folder, {"a.parquet": TABLE}, columns=columns))


def padding_of(data, **settings):
    [batch] = Loader(data, 9, **settings)
    return set(batch["text"][~batch["text_mask"]].tolist())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    save_tokenizer(saved := tmp_path_factory.mktemp("saved"), "<gap>")
    return built(tmp_path_factory.mktemp("padded"), tokenizer=str(saved))


@pytest.mark.parametrize(
    "settings",
    [{}, {"pack": 8}, {"transform": dict}, {"padding": {"text": Padding(side="left")}}],
)
def test_padding_is_the_pad_id_unless_a_value_is_given(data, settings):
    assert padding_of(data, **settings) == {WORDS.index("<gap>")}
    assert padding_of(data, **settings | {"padding": Padding(0)}) == {0}


def test_a_pad_token_that_is_added_later_reaches_the_batches(tmp_path):
    for pad_token, expected in [(None, 0), ("<end>", WORDS.index("<end>"))]:
        save_tokenizer(tmp_path / "saved", pad_token)
        data = built(tmp_path / "project", tokenizer=str(tmp_path / "saved"))
        assert padding_of(data) == {expected}


def test_a_tokenizer_without_settings_pads_with_a_token_that_is_named_for_it(tmp_path):
    data = built(tmp_path, tokenizer="bpe", bpe={"special_tokens": ["<s>", "<pad>"]})
    assert padding_of(data) == {data.tokenizer().token_to_id("<pad>")} != {0}


def test_a_build_from_before_pad_ids_were_recorded_makes_no_revision_for_them(
    tmp_path, monkeypatch
):
    save_tokenizer(saved := tmp_path / "saved", "<gap>")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Pretrained, "pad_id", lambda self: None)
        revision = built(tmp_path / "project", tokenizer=str(saved)).revision
    (tmp_path / "project" / "columns.lock").unlink()
    assert built(tmp_path / "project", tokenizer=str(saved)).revision == revision
    assert ColumnsLock.load(tmp_path / "project" / "columns.lock").pad_ids


def test_such_a_build_of_chats_pads_with_the_token_that_its_template_names(tmp_path, monkeypatch):
    real_tokenizers.fetch()
    monkeypatch.setattr(Pretrained, "pad_id", lambda self: None)
    chats = [
        [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": reply}]
        for reply in ("So.", "That is how it is.")
    ]
    columns = {"text": {"type": "chat", "tokenizer": real_tokenizers.SMOL}}
    data = Dataset(build(tmp_path, {"a.parquet": {"text": chats}}, columns=columns))
    assert data.columns["text"].pad_id is None
    assert padding_of(data) == {data.tokenizer().token_to_id("<|im_end|>")} != {0}
