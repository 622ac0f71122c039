"""A row's times give its segment of the recording that it names."""

import io
import json

import numpy as np
import pytest
import soundfile

from shardmill import Error
from tests.readers.reading import read_all

RATE = 16000
SOUND = 0.4 * np.sin(np.arange(4 * RATE) ** 1.3 / 300)


def encoded(format="WAV", samples=SOUND, **options):
    soundfile.write(file := io.BytesIO(), samples, RATE, format=format, **options)
    return file.getvalue()


def decoded(content):
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        assert file.samplerate == RATE
        return file.read(dtype="float32")


def read(folder, rows, content=None, **options):
    table = "".join(json.dumps({"file_name": "a.wav", **row}) + "\n" for row in rows)
    return read_all(folder, {"a.wav": content or encoded(), "metadata.jsonl": table}, **options)


@pytest.mark.parametrize(
    ("row", "start", "end"),
    [
        ({"offset": 1.0, "duration": 0.5}, 1, 1.5),
        ({"start": 1, "end": 3, "duration": 2}, 1, 3),
        ({"Start Time": "00:00:01,25", "End Time": "0:02"}, 1.25, 2),
        ({"start_ms": 500, "duration[ms]": 250}, 0.5, 0.75),
        ({"start_sample": 8000, "end_sample": 16000}, 0.5, 1),
        ({"onset": 1, "offset": 2}, 1, 2),
        ({"begin": 3, "end": -1}, 3, 4),
        ({"start": 3, "end": 4.2}, 3, 4),
        ({"offset": 3.5}, 3.5, 4),
        ({"end": 1}, 0, 1),
        ({"duration": 1.0}, 0, 1),
    ],
)
def test_times_as_tables_give_them(tmp_path, row, start, end):
    (content,) = read(tmp_path, [row]).column("audio")
    expected = decoded(encoded())[int(start * RATE) : int(end * RATE)]
    np.testing.assert_array_equal(decoded(content), expected)


@pytest.mark.parametrize(
    "row",
    [
        {"duration": 3.96},
        {"duration": 4000},
        {"start": 317.5, "end": 321.5},
        {"start": None, "end": None},
        {"start_time": "2024-05-01 06:00:00"},
        {"start": [0.1, 0.9], "end": [0.8, 1.5]},
    ],
)
def test_times_that_describe_the_whole_file_leave_it_as_it_is(tmp_path, row):
    content = encoded("FLAC")
    assert read(tmp_path, [row], content).column("audio") == [content]


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("FLAC", "PCM_24"), ("WAV", "ULAW"), ("MP3", None), ("OGG", None), ("OGG", "OPUS")],
)
def test_segments_in_any_order_match_a_whole_decode(tmp_path, format, subtype):
    content = encoded(format, np.stack([SOUND, SOUND[::-1]], 1), subtype=subtype)
    starts = [3, 0, 2, 2, 1]
    result = read(tmp_path, [{"offset": start, "duration": 1} for start in starts], content)
    for start, segment in zip(starts, result.column("audio"), strict=True):
        expected = decoded(content)[start * RATE : (start + 1) * RATE]
        np.testing.assert_allclose(decoded(segment), expected, atol=1e-3)


@pytest.mark.parametrize("chunk", [1, 1 << 20])
def test_times_outside_the_recording_are_refused_with_the_key_that_settles_them(tmp_path, chunk):
    rows = [{}, {"start": 1000, "end": 3000}, {"start": 2, "end": 1}]
    result = read(tmp_path, rows, chunk=chunk)
    assert [bad.place for bad in result.bad] == [f"metadata.jsonl, line {n}" for n in (2, 3)]
    assert all("options.segments" in bad.reason for bad in result.bad)
    cut = read(tmp_path, rows[:2], segments="milliseconds", chunk=chunk).column("audio")
    assert [len(decoded(content)) / RATE for content in cut] == [4, 2]
    assert read(tmp_path, rows, segments="none").column("audio") == [encoded()] * 3
    assert "start is not a time" in read(tmp_path, [{"start": "soon"}]).bad[0].reason
    with pytest.raises(Error, match="'start' and 'offset' could both be the start"):
        read(tmp_path, [{"start": 1, "offset": 2}])
