"""Recordings that have a length in samples, from params.yaml to a trained model."""

import io
import logging

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch

import shardmill
from shardmill.base.errors import Error
from shardmill.compute.recordings import sample_counts, truncated
from shardmill.compute.waveform import read_waveform
from tests.building import build

RATE = 16000
AUDIO = {"type": "audio", "sample_rate": RATE}
TOKENS = {"type": "text", "tokenizer": "bytes"}
DECODE = {"audio": shardmill.Audio()}


def encoded(samples, rate=RATE, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


def tone(length, pitch=0.3):
    return 0.5 * np.sin(np.arange(length) * pitch)


def clips(*lengths, **columns):
    return {"a.parquet": {"audio": [encoded(tone(n)) for n in lengths], **columns}}


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """Each recording says its text, in low tones for `a` and high ones for `b`, at any rate."""
    random, files, table = np.random.default_rng(0), {}, "file_name,text\n"
    for n in range(48):
        text, rate = "".join(random.choice(["a", "b"], 1 + n % 4)), (8000, 22050, RATE)[n % 3]
        hertz = [{"a": 400, "b": 2000}[letter] for letter in text]
        samples = np.concatenate([tone(rate // 10, 2 * np.pi * own / rate) for own in hertz])
        files[f"{n}.flac"] = encoded(samples, rate, "FLAC")
        table += f"{n}.flac,{text}\n"
    root = tmp_path_factory.mktemp("speech")
    build(root, files | {"metadata.csv": table}, columns={"audio": AUDIO, "text": TOKENS})
    return shardmill.Dataset(root, "train")


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_length_is_the_number_of_samples_that_decoding_gives(format):
    random = np.random.default_rng(1)
    files = [encoded(tone(random.integers(2000, 5000)), r, format) for r in (8000, 22050, 48000)]
    decoded = [len(read_waveform(file, RATE)[0]) for file in files]
    assert sample_counts(pa.array([*files, None]), RATE).tolist() == [*decoded, 0]
    for file in truncated(pa.array(files), RATE, 601, "right").to_pylist():
        assert 599 <= len(read_waveform(file, RATE)[0]) <= 601


@pytest.mark.parametrize("multiple", [1, 1500])
def test_max_tokens_bounds_the_padded_samples_of_a_batch(speech, multiple):
    padding = {"audio": shardmill.Padding(multiple=multiple)}
    loader = shardmill.Loader(
        speech, max_tokens=20_000, decode=DECODE, padding=padding, row_ids=True
    )
    batches = list(loader)
    assert 10_000 < max(batch["audio"].numel() for batch in batches) <= 20_000
    assert sorted(torch.cat([batch["row_id"] for batch in batches]).tolist()) == [*range(48)]
    assert all(torch.equal(b["audio_length"], 1600 * b["text_length"]) for b in batches)
    assert sum(loader.step_tokens()) == 1600 * 120


def test_a_speech_model_learns_with_no_transform(speech):
    torch.manual_seed(0)
    head = torch.nn.Linear(81, 2)
    optimiser = torch.optim.Adam(head.parameters(), lr=0.05)
    loader = shardmill.Loader(speech, max_tokens=32_000, decode=DECODE)
    for _ in range(3):
        hits = 0
        for batch in loader:
            spectra = torch.fft.rfft(batch["audio"].unfold(1, 160, 1600)).abs()
            scores, letters = head(spectra)[batch["text_mask"]], batch["text"][batch["text_mask"]]
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores, letters - ord("a")).backward()
            optimiser.step()
            hits += int((scores.argmax(1) == letters - ord("a")).sum())
    assert hits == 120


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_tokens": 9000, "decode": {"audio": shardmill.Audio(48000)}}, "both the same rate"),
        ({"max_tokens": 6000}, "the longest takes 6400 samples"),
        ({"batch_size": 2, "pack": 9000}, "measured by 'audio', which is none"),
    ],
)
def test_a_budget_that_cannot_hold_is_refused(speech, settings, message):
    with pytest.raises(Error, match=message):
        shardmill.Loader(speech, **settings)


def test_the_summary_gives_seconds_and_a_new_rate_measures_again(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    for rate in (RATE, 8000):
        root = build(tmp_path, clips(8000, 16000), columns={"audio": AUDIO | {"sample_rate": rate}})
        loader = shardmill.Loader(shardmill.Dataset(root, "train"), batch_size=2)
        assert loader.step_tokens() == [1.5 * rate]
    assert caplog.text.count("indexed rows: train 2 (1.50 s)") == 2


def test_a_child_keeps_its_parents_measure(speech, tmp_path):
    child = shardmill.build(speech, tmp_path / "child")
    (batch,) = shardmill.Loader(child, max_tokens=10**6, decode=DECODE)
    assert batch["audio"].shape == (48, 6400)


@pytest.mark.parametrize(("side", "kept"), [("right", slice(100)), ("left", slice(-100, None))])
def test_audio_without_a_transcript_is_truncated(tmp_path, caplog, side, kept):
    caplog.set_level(logging.INFO)
    audio = AUDIO | {"max_length": 100, "truncate_side": side}
    files = clips(100, 350, speaker=["ann", "bo"], sound=["cough", "laugh"])
    root = build(tmp_path, files, columns={"audio": audio, "sound": {"type": "label"}})
    stored = {row["speaker"]: row["audio"] for row in shardmill.Dataset(root, "train")}
    short, long = files["a.parquet"]["audio"]
    assert stored["ann"] == short
    samples = [soundfile.read(io.BytesIO(file))[0] for file in (stored["bo"], long)]
    assert np.array_equal(samples[0], samples[1][kept])
    assert "losing 250 samples" in caplog.text


@pytest.mark.parametrize(
    "audio",
    [
        AUDIO | {"max_length": 1000},
        {"type": "audio", "log_mel": {}, "max_length": 5},
        {"type": "audio", "log_mel": {}, "max_length": 5, "overflow": "split"},
    ],
)
@pytest.mark.parametrize(("name", "columns"), [("sentence", {}), ("said", {"said": TOKENS})])
def test_cutting_audio_beside_its_whole_transcript_is_refused(tmp_path, audio, name, columns):
    with pytest.raises(Error, match=f"transcripts in '{name}'.*`overflow: drop`"):
        build(tmp_path, clips(2000, **{name: ["one two"]}), columns={"audio": audio, **columns})


def test_any_whole_numbers_can_be_the_lengths(tmp_path):
    sizes = np.random.default_rng(2).integers(0, 70_000, 200)
    root = build(tmp_path, {"a.parquet": {"size": sizes}}, index={"length": "size"})
    batches = [b["size"] for b in shardmill.Loader(shardmill.Dataset(root), max_tokens=200_000)]
    assert sorted(torch.cat(batches).tolist()) == sorted(sizes)
    assert all(len(batch) * batch.max() <= 200_000 for batch in batches)
    assert len(batches) < 1.3 * sizes.sum() / 200_000


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, None], "some rows lack"), ([1, -1], "from 0 to"), ([1.5, 2], "or whole numbers")],
)
def test_other_numbers_are_no_lengths(tmp_path, values, message):
    with pytest.raises(Error, match=message):
        build(tmp_path, {"a.parquet": {"size": values}}, index={"length": "size"})


@pytest.mark.parametrize(
    "said",
    [
        "Well, yes.",
        "今天天气很好",
        ["one two", "three"],
        "yes",
        "Don't!",
        "STOP",
        "好",
        [{"w": "go"}],
    ],
)
def test_a_transcript_of_any_name_is_known_by_its_words(tmp_path, said):
    with pytest.raises(Error, match=r"'utterance' seems to hold their transcripts.*overflow: drop"):
        build(tmp_path, clips(200, utterance=[said]), columns={"audio": AUDIO | {"max_length": 99}})


def test_beside_a_label_one_word_is_a_transcript_if_it_is_declared_as_text(tmp_path):
    columns = {"audio": AUDIO | {"max_length": 99}, "by": {"type": "label"}}
    columns["said"] = {"type": "text"}
    with pytest.raises(Error, match="'said' seems to hold their transcripts"):
        build(tmp_path, clips(200, said=["yes"], by=["ann"]), columns=columns)


def test_an_undeclared_column_that_is_named_as_a_label_is_no_transcript(tmp_path):
    files = clips(200, label=["dog"], by=["ann"])
    root = build(tmp_path, files, columns={"audio": AUDIO | {"max_length": 99}})
    assert shardmill.Dataset(root)[0]["label"] == "dog"


def test_ids_and_numbers_are_no_transcripts(tmp_path):
    others = {"video": ["dQwXwPWgXcQ"], "id": ["clip_7"], "file": ["yes.wav"], "rate": ["16"]}
    root = build(tmp_path, clips(200, **others), columns={"audio": AUDIO | {"max_length": 99}})
    assert soundfile.info(io.BytesIO(shardmill.Dataset(root)[0]["audio"])).frames == 99


def test_labels_and_file_names_of_several_words_are_no_transcripts(tmp_path):
    audio = {"audio": AUDIO | {"max_length": 100}}
    folders = {f"{name}/take one.wav": encoded(tone(200)) for name in ("dog bark", "car horn")}
    assert len(shardmill.Dataset(build(tmp_path / "folders", folders, columns=audio))) == 2

    files = clips(200, path=["take one.wav"], speaker=["Ann Lee"], note=["by the sea"])
    declared = audio | {"speaker": {"type": "label"}, "note": {"type": "bytes"}}
    (row,) = shardmill.Dataset(build(tmp_path / "table", files, columns=declared))
    assert (soundfile.info(io.BytesIO(row["audio"])).frames, row["note"]) == (100, b"by the sea")
