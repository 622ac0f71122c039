"""Columns in step with a sequence: a chat's loss, and a tag that is named for its word."""

import pytest
import torch

from shardmill import Loader, Mix, Padding, causal_lm
from tests import real_tokenizers
from tests.loading.datasets import dataset

WORDS = ["cat", "dog", "sun"]
LEFT = Padding(7, "left", 4)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    real_tokenizers.fetch()
    words = [[WORDS[(row + n * n) % 3] for n in range(1 + row % 9)] for row in range(40)]
    columns = {"words": {"type": "text", "tokenizer": real_tokenizers.BERT, "tags": "tags"}}
    table = {"words": words, "tags": words}
    return dataset(tmp_path_factory.mktemp("tagged"), table, columns=columns)


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    real_tokenizers.fetch()
    rows = [
        [
            {"role": "user", "content": "why " * (1 + row % 7)},
            {"role": "assistant", "content": "so " * (1 + row % 5)},
        ]
        for row in range(30)
    ]
    columns = {"chat": {"type": "chat", "tokenizer": real_tokenizers.SMOL}}
    return dataset(tmp_path_factory.mktemp("chats"), {"chat": rows}, columns=columns)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_tokens": 48},
        {"batch_size": 4, "padding": LEFT},
        {"batch_size": 4, "padding": {"words": LEFT}, "transform": dict},
        {"batch_size": 2, "pack": 16, "padding": {"words": LEFT}},
        {"batch_size": 2, "pack": 5, "cut": True, "window": "2kB"},
    ],
)
def test_each_tag_stays_on_its_word_and_padding_has_none(data, settings):
    tokenizer = data.tokenizer()
    tag_of = torch.full([tokenizer.get_vocab_size()], -100)
    for number, word in enumerate(data.classes["tags"]):
        tag_of[tokenizer.token_to_id(word)] = number
    loader = Loader(data, **settings)
    totals, batches = loader.step_tokens(column="tags"), list(loader)
    assert totals == [(batch["tags"] != -100).sum() for batch in batches]
    for batch in batches:
        assert batch["tags"].dtype == torch.int64
        assert torch.equal(batch["tags"], tag_of[batch["words"]])
        assert ("tags_mask" in batch) == ("transform" in settings)


def test_padding_can_give_a_follower_another_value_but_not_another_side(data):
    [batch] = Loader(data, 40, padding={"words": LEFT, "tags": Padding(-1)})
    assert torch.equal(batch["tags"] != -1, batch["words_mask"])


def test_a_follower_alone_has_a_mask_of_its_own(data):
    [both], [alone] = Loader(data, 40), Loader(data, 40, columns=["tags"])
    assert torch.equal(alone["tags_mask"], both["words_mask"])


def test_a_condition_sees_tags_by_name(data):
    expected = [row for row in data if data.classes["tags"].index("sun") in row["tags"]]
    assert 0 < len(expected) < len(data)
    assert list(data.where("'sun' IN tags")) == expected


@pytest.mark.parametrize(
    "sizing", [{"max_tokens": 400}, {"pack": 16, "cut": True, "batch_size": 3}]
)
def test_step_tokens_of_a_loss_column_are_the_replies_on_all_ranks(chats, sizing):
    mix = Mix([chats, chats.select(range(3, 20))], [1, 2])
    ranks = [Loader(mix, window="4kB", rank=rank, world_size=3, **sizing) for rank in range(3)]
    for loader in ranks:
        next(iter(loader))
    totals = ranks[0].step_tokens(2, "chat_loss")
    labels = [[causal_lm(batch, "chat")["labels"] != -100 for batch in rank] for rank in ranks]
    steps = [sum(int(own.sum()) for own in step) for step in zip(*labels, strict=True)]
    assert totals == [sum(steps[first : first + 2]) for first in range(0, len(steps), 2)]
