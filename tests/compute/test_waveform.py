"""A recording is read to its end, whatever its header claims."""

import io

import numpy as np
import pyarrow as pa
import pytest
import soundfile

from shardmill.compute.mel import to_log_mel
from shardmill.compute.waveform import read_waveform

NOISE = np.random.default_rng(0).normal(0, 0.2, 20_000)
TONE = 0.5 * np.sin(np.arange(50_000) / 9)
SOUND = np.concatenate([NOISE, TONE])
ID3 = b"ID3\3\0\0\0\0\0\x20" + b"\xff\xfb\x90\0" * 8


def encoded(format, samples=SOUND, rate=16000, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format, **options)
    return file.getvalue()


def plainly(content):
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        return file.read(dtype="float32", always_2d=True).mean(axis=1)


def read(content):
    return read_waveform(content, None)[0]


def with_number(content, offset, number, order, size=4):
    return content[:offset] + number.to_bytes(size, order) + content[offset + size :]


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64", "AIFF", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("samples", [SOUND, SOUND[:333], np.stack([SOUND, -SOUND / 2], 1)])
def test_a_sound_file_gives_what_soundfile_gives(format, samples):
    content = encoded(format, samples)
    np.testing.assert_array_equal(read(content), plainly(content))


@pytest.mark.parametrize("claim", [0, 1000, 0x7FFFFFFF, 0xFFFFFF00])
@pytest.mark.parametrize(
    ("format", "chunk", "order"), [("WAV", b"data", "little"), ("AIFF", b"SSND", "big")]
)
def test_a_size_that_was_never_finished_is_ignored(format, chunk, order, claim):
    whole = encoded(format)
    size_at = whole.index(chunk) + 4
    content = with_number(with_number(whole, size_at, claim, order), 4, claim + size_at - 4, order)
    np.testing.assert_array_equal(read(content), plainly(whole))


def test_an_rf64_without_its_size_is_not_empty():
    whole = encoded("RF64")
    np.testing.assert_array_equal(read(with_number(whole, 28, 0, "little", 8)), plainly(whole))


@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"TAG" + b"x" * 125, ID3, bytes(512)])
def test_what_follows_the_samples_of_a_wav_is_not_sound(tail):
    whole = encoded("WAV")
    np.testing.assert_array_equal(read(whole + tail), plainly(whole))


@pytest.mark.parametrize("claim", [0, 5000, 10**9])
@pytest.mark.parametrize("length", [len(SOUND), 8192, 4096 + 100, 4096 + 576])
def test_a_flac_ends_with_its_last_frame(claim, length):
    whole = encoded("FLAC", SOUND[:length])
    np.testing.assert_array_equal(read(with_number(whole, 22, claim, "big")), plainly(whole))


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_joined_files_are_all_read(format):
    first, second = encoded(format, NOISE), encoded(format, TONE)
    content = first + (ID3 if format == "MP3" else b"") + second
    np.testing.assert_array_equal(read(content), np.concatenate([plainly(first), plainly(second)]))
    with pytest.raises(ValueError, match="differ in their rates"):
        read(first + encoded(format, TONE, 8000))


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
@pytest.mark.parametrize("samples", [SOUND, np.concatenate([np.zeros(9000), NOISE])])
def test_an_mp3_is_as_long_as_its_frames(rate, samples):
    whole = encoded("MP3", samples, rate, bitrate_mode="VARIABLE", compression_level=0.3)
    expected = plainly(whole)
    understated = with_number(whole, whole.index(b"Xing") + 8, 5, "big")
    np.testing.assert_array_equal(read(understated), expected)

    found = read(ID3 + whole[whole.index(whole[:2], 4) :])
    delay = 576  # the encoder's, which only the lost header tells
    np.testing.assert_allclose(found[delay : delay + len(expected)], expected, atol=1e-5)
    assert len(found) < len(expected) + 3 * 1152


@pytest.mark.parametrize(("rate", "mels"), [(16000, 128), (8000, 256)])
def test_no_mel_band_is_empty(rate, mels):
    (frames,) = to_log_mel(pa.array([encoded("WAV", NOISE, rate)]), rate, mels, 25, 10).to_pylist()
    assert np.mean(frames, axis=0).min() > -10
