from itertools import chain

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Error
from shardmill.columns.resizing import segmentation
from shardmill.compute.lists import lengths_of
from tests.shards.stored import catalog, digests, rows, shuffled

WINDOWS = {"type": "sequence", "max_length": 8, "overflow": "split", "stride": 3}


def windows(items, size, stride):
    found = [items[:size]]
    while (len(found) - 1) * stride + size < len(items):
        found.append(items[len(found) * stride :][:size])
    return found


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 99), max_size=14), max_size=6), st.data())
def test_windows_match_plain_python(lists, data):
    size = data.draw(st.integers(1, 6))
    stride = data.draw(st.integers(1, size))
    for head, tail in (([], []), ([100], [101]), ([100, 101], [])):
        framed = pa.array([head + row + tail for row in lists], pa.list_(pa.int16()))
        limit, frame = size + len(head + tail), (len(head), len(tail))
        cut = segmentation(lengths_of(framed), limit, frame, stride)[0]
        bodies = [body for row in lists for body in windows(row, size, stride)]
        assert cut.apply(framed).to_pylist() == [head + body + tail for body in bodies]


def test_a_series_stays_on_one_side_and_each_step_counts_once(tmp_path):
    draw = np.random.default_rng(0)
    series = [draw.normal(n, 1, (draw.integers(1, 30), 2)) for n in range(40)]
    table = {
        "id": range(40),
        "x": [steps.tolist() for steps in series],
        "t": [list(range(len(steps))) for steps in series],
    }
    columns = {"x": {**WINDOWS, "standardize": True}, "t": WINDOWS}
    params = {"columns": columns, "rows": {"holdout": {"fraction": 0.3}, "dedup": True}}
    root = shuffled(tmp_path / "a", {"a.parquet": table}, **params)

    by_split = {split: rows(root, split) for split in catalog(root).splits}
    train, held_out = ({row["id"] for row in by_split[s]} for s in ("train", "validation"))
    assert sorted([*train, *held_out]) == list(range(40))
    steps = np.concatenate([series[n] for n in train])
    found = sorted(chain(*by_split.values()), key=lambda row: (row["id"], row["t_segment"]))
    assert [row["t"] for row in found] == [w for t in table["t"] for w in windows(t, 8, 3)]
    for row in found:
        expected = (series[row["id"]][row["t"]] - steps.mean(axis=0)) / steps.std(axis=0)
        np.testing.assert_allclose(row["x"], expected, atol=1e-6)

    small = shuffled(tmp_path / "b", {"a.parquet": table}, runtime={"memory": "1MB"}, **params)
    assert digests(small) == digests(root)


def test_windows_of_words_are_those_of_tokenizers_and_their_tags_follow(tmp_path):
    words = [f"w{n}" for n in range(23)]
    vocabulary = {word: number for number, word in enumerate([*words, "<s>", "</s>"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 23), ("</s>", 24)]
    )
    tokenizer.save(str(tmp_path / "words.json"))
    tags = ["rare", *(["even", "odd"] * 11)]
    text = {**WINDOWS, "type": "text", "tokenizer": "words.json", "tags": "tags", "stride": 4}
    columns = {"words": text, "tags": {"type": "label", "min_count": 2, "unknown": "other"}}
    root = shuffled(tmp_path, {"a.parquet": {"words": [words], "tags": [tags]}}, columns=columns)

    tokenizer.enable_truncation(8, stride=2)  # its stride is the overlap, beside 2 special tokens
    first = tokenizer.encode(words, is_pretokenized=True)
    found = sorted(rows(root), key=lambda row: row["words_segment"])
    assert [row["words"] for row in found] == [part.ids for part in (first, *first.overflowing)]
    numbers = [0, *([1, 2] * 11), -100, -100]
    assert [row["tags"] for row in found] == [[numbers[n] for n in row["words"]] for row in found]

    with pytest.raises(Error, match=r"stride: 7 would skip .* at most 6"):
        shuffled(tmp_path, columns={**columns, "words": {**text, "stride": 7}})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({**WINDOWS, "overflow": "truncate"}, "stride needs `overflow: split`"),
        ({**WINDOWS, "stride": 2}, "the same max_length and stride"),
    ],
)
def test_a_stride_that_cannot_apply_is_refused(tmp_path, other, message):
    with pytest.raises(Error, match=message):
        shuffled(tmp_path, {"a.jsonl": '{"a": [1], "b": [1]}'}, columns={"a": WINDOWS, "b": other})
