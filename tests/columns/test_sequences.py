import io
import json

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shardmill import Error
from shardmill.columns.resizing import segmentation, stack_frames, truncation
from shardmill.compute.lists import lengths_of
from tests.shards.stored import catalog, column, digests, rows, shuffled, types

LISTS = st.lists(st.lists(st.integers(0, 99), max_size=9), max_size=8)
TEXTS = [f"the quick fox number {n} jumps over é{'!' * (n % 7)}" for n in range(200)]


def text(**keys):
    return {"text": {"type": "text", **keys}}


def texts(values, start=0):
    return {"id": range(start, start + len(values)), "text": values}


def as_arrow(lists):
    return pa.array([[0], *lists], pa.list_(pa.int16()))[1:]


@given(LISTS, st.integers(1, 6))
def test_truncating_splitting_and_stacking_match_plain_python(lists, n):
    array = as_arrow(lists)
    for side, kept in (("right", slice(n)), ("left", slice(-n, None))):
        cut = truncation(lengths_of(array), n, side, (0, 0))
        assert cut.apply(array).to_pylist() == [row[kept] for row in lists]
    bodies = [row[i : i + n] for row in lists for i in range(0, max(len(row), 1), n)]
    for head, tail in (([], []), ([100], [101]), ([100, 101], []), ([], [101])):
        framed = as_arrow([head + row + tail for row in lists])
        cut = segmentation(lengths_of(framed), len(head + tail) + n, (len(head), len(tail)))[0]
        assert cut.apply(framed).to_pylist() == [head + body + tail for body in bodies]
    stacked = [[(r[i : i + n] + [0] * n)[:n] for i in range(0, len(r), n)] for r in lists]
    assert stack_frames(as_arrow(lists), n).to_pylist() == stacked


def test_byte_tokens_are_utf8_and_what_is_cut_is_counted(tmp_path):
    files = {"a.parquet": texts(["é", "abcdef", "", None])}
    root = shuffled(tmp_path, files, columns=text(tokenizer="bytes", max_length=4))
    assert column(root, "text") == [[195, 169], list(b"abcd"), [], None]
    generation = catalog(root).splits["train"].generations[0]
    assert (generation.cut_rows, generation.cut_tokens) == ({"text": 1}, {"text": 2})


def test_a_percentile_is_learned_once_and_holds_as_data_grows(tmp_path):
    columns = text(tokenizer="bytes", max_length="p90")
    root = shuffled(
        tmp_path, {"a.parquet": texts(["x" * n for n in range(1, 101)])}, columns=columns
    )
    assert catalog(root).columns["text"].max_length == 90
    shuffled(root, {"b.parquet": texts(["x" * 500] * 50, 100)}, columns=columns)
    assert max(map(len, column(root, "text"))) == 90


def test_segments_are_shuffled_apart_and_lose_nothing(tmp_path):
    columns = text(tokenizer="bytes", max_length=8, overflow="split")
    policy = {"dedup": True, "holdout": {"fraction": 0.5}}
    root = shuffled(tmp_path, {"a.parquet": texts(TEXTS)}, columns=columns, rows=policy)
    sources = root / catalog(root).splits["train"].generations[0].sources.path
    assert json.loads(sources.read_text())["sources"][0]["rows"] == len(TEXTS)
    train, held = rows(root), rows(root, "validation")
    assert np.mean(np.diff([row["id"] for row in train]) == 0) < 0.05
    assert not {row["id"] for row in train} & {row["id"] for row in held}
    ordered = sorted(train + held, key=lambda row: (row["id"], row["text_segment"]))
    assert b"".join(bytes(row["text"]) for row in ordered).decode() == "".join(TEXTS)


def test_bpe_is_trained_on_train_and_outlives_new_data_and_experiments(tmp_path):
    columns = text(tokenizer="bpe", bpe={"vocab_size": 300, "special_tokens": ["<pad>"]})
    sources = {"train": [{"url": "raw/train"}], "test": [{"url": "raw/test"}]}
    files = {"train/a.parquet": texts(TEXTS), "test/a.parquet": texts(["zzzz 🙂"] * 500)}
    root = shuffled(tmp_path, files, columns=columns, sources=sources)
    definition = (root / catalog(root).columns["text"].tokenizer.path).read_text()
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    assert (tokenizer.get_vocab_size(), tokenizer.token_to_id("<pad>")) == (300, 0)
    assert tokenizer.token_to_id("zz") is None
    assert tokenizer.decode_batch(column(root, "text")) == TEXTS
    assert tokenizer.decode(column(root, "text", "test")[0]) == "zzzz 🙂"
    shuffled(root, {"train/b.parquet": texts(["yyyy"] * 9, 200)}, columns=columns, sources=sources)
    grown = digests(root)
    assert (root / catalog(root).columns["text"].tokenizer.path).read_text() == definition
    shuffled(root, columns=text(tokenizer="bpe", bpe={"vocab_size": 270}), sources=sources)
    assert digests(shuffled(root, columns=columns, sources=sources)) == grown


@pytest.fixture
def framing_tokenizer(tmp_path):
    vocabulary = {word: n for n, word in enumerate(["?", "<s>", "</s>", "a", "b", "c"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(tmp_path / "tokenizer.json"))


def in_order(root, segments, *names):
    found = sorted(rows(root), key=lambda row: (row["id"], row[segments]))
    return [[row[name] for name in names] for row in found]


def test_each_segment_keeps_the_special_tokens_and_its_tags(tmp_path, framing_tokenizer):
    files = {"a.parquet": {**texts(["a b c", "a"]), "tags": [[-1, 7, 8, 9, -2], [-1, 7, -2]]}}
    split = {"max_length": 4, "overflow": "split"}
    columns = {**text(tokenizer="tokenizer.json", **split), "tags": {"type": "sequence", **split}}
    assert in_order(shuffled(tmp_path, files, columns=columns), "tags_segment", "text", "tags") == [
        [[1, 3, 4, 2], [-1, 7, 8, -2]],
        [[1, 5, 2], [-1, 9, -2]],
        [[1, 3, 2], [-1, 7, -2]],
    ]
    with pytest.raises(Error, match="2 leaves no room beside the 2 special tokens"):
        shuffled(tmp_path, columns=text(tokenizer="tokenizer.json", max_length=2, overflow="split"))


def test_sequences_of_one_length_are_split_in_step_as_the_warning_advises(tmp_path, caplog):
    table = {"id": [0, 1], "ids": [[1, 2, 3], [4]], "tags": [[5, 6, 7], [8]], "box": [[0], [0]]}
    split = {"type": "sequence", "max_length": 2, "overflow": "split"}
    shuffled(tmp_path, {"a.parquet": table}, columns={"ids": split})
    assert "'tags' is as long as" in caplog.text and "'box' is as" not in caplog.text
    columns = {"tags": split, "ids": split}
    assert in_order(shuffled(tmp_path, columns=columns), "ids_segment", "ids", "tags", "box") == [
        [[1, 2], [5, 6], [0]],
        [[3], [7], [0]],
        [[4], [8], [0]],
    ]
    with pytest.raises(Error, match="a.parquet, row 2: .*'ids' has 1 and 'tags' has 2"):
        shuffled(tmp_path, {"a.parquet": table | {"tags": [[5, 6, 7], [8, 9]]}}, columns=columns)
    with pytest.raises(Error, match="same max_length"):
        shuffled(tmp_path, columns={"ids": split, "tags": split | {"max_length": 3}})


@pytest.mark.parametrize(("side", "expected"), [("right", [1, 3, 4, 2]), ("left", [1, 4, 5, 2])])
def test_truncation_keeps_the_special_tokens(tmp_path, framing_tokenizer, side, expected):
    columns = text(tokenizer="tokenizer.json", max_length=4, truncate_side=side)
    root = shuffled(tmp_path, {"a.parquet": texts(["a b c", "a"])}, columns=columns)
    assert column(root, "text") == [expected, [1, 3, 2]]


def test_a_missing_tokenizer_is_named(tmp_path):
    with pytest.raises(Error, match="columns.text.tokenizer: .*gone.json cannot be read"):
        shuffled(tmp_path, {"a.parquet": texts(["a"])}, columns=text(tokenizer="gone.json"))
    with pytest.raises(Error, match="not in columns.lock, and runtime.offline is set"):
        shuffled(tmp_path, columns=text(tokenizer="some/name"), runtime={"offline": True})


def tone(hertz, rate, seconds=0.5):
    file = io.BytesIO()
    samples = np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate) / 2
    soundfile.write(file, samples, rate, format="WAV")
    return file.getvalue()


def test_audio_becomes_log_mel_frames_at_any_rate_and_stacking_shortens_them(tmp_path):
    files = {"a.parquet": {"id": [0, 1], "audio": [tone(1000, 16000), tone(1000, 44100)]}}
    audio = {"type": "audio", "log_mel": {"mels": 40}}
    first, second = np.array(column(shuffled(tmp_path, files, columns={"audio": audio}), "audio"))
    centres = np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 42)[1:-1]
    assert first.shape == (51, 40)
    assert first[25].argmax() == second[25].argmax() == np.abs(centres - 1000).argmin()
    root = shuffled(tmp_path, columns={"audio": {**audio, "stack": 4}})
    assert types(root)["audio"] == "sequence float32[160]"
    assert np.array_equal(np.reshape(column(root, "audio")[0], (13 * 4, 40))[:51], first)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WAV"])
def test_truncated_media_is_a_bad_record(tmp_path, kind):
    file = io.BytesIO(tone(440, 8000))
    if kind != "WAV":
        file = io.BytesIO()
        Image.effect_noise((64, 64), 50).save(file, kind)
    whole = file.getvalue()
    files = {"a.parquet": {"id": [0, 1, 2], "m": [whole, whole[: len(whole) // 2], b"junk"]}}
    columns = {"m": {"type": "audio" if kind == "WAV" else "image"}}
    root = shuffled(tmp_path, files, columns=columns, rows={"max_bad": 2})
    assert column(root, "m") == [whole]
    listed = (root / catalog(root).splits["train"].generations[0].quarantine.path).read_text()
    assert all("cannot be decoded" in json.loads(line)["reason"] for line in listed.splitlines())
