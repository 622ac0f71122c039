"""`overflow: drop` leaves out the whole of a long row, on record."""

import numpy as np
import pytest

import shardmill
from shardmill.base.errors import Error
from tests.building import build
from tests.readers.samples import wav
from tests.report.test_examples import sections

SIZES = [3, 5, 4, 9, 1]
DROP = {"max_length": 4, "overflow": "drop"}
KINDS = {
    "text": ({"type": "text", "tokenizer": "bytes"}, lambda n: "a" * n),
    "sequence": ({"type": "sequence"}, lambda n: [0.5] * n),
    "samples": ({"type": "audio", "sample_rate": 4000}, lambda n: wav([9] * 2 * n)),
    "frames": (
        {"type": "audio", "log_mel": {"sample_rate": 8000, "mels": 4}},
        lambda n: wav([9] * (80 * n - 1)),
    ),
}


@pytest.mark.parametrize(("keys", "of_size"), KINDS.values(), ids=KINDS)
def test_each_row_is_stored_whole_or_on_record(tmp_path, keys, of_size):
    files = {"a.parquet": {"x": [*map(of_size, SIZES)], "transcript": [*map(str, SIZES)]}}
    data = shardmill.Dataset(build(tmp_path, files, columns={"x": keys | DROP}), "train")
    assert sorted(row["transcript"] for row in data) == ["1", "3", "4"]
    assert shardmill.Loader(data, batch_size=3).step_tokens() == [1 + 3 + 4]
    dropped = data.dropped("overflow").to_pylist()
    assert [(d["position"], d["row"]["transcript"]) for d in dropped] == [(1, "5"), (3, "9")]
    assert dropped[0]["reason"] == "'x' is longer than its max_length, 4"


def test_a_long_row_displaces_no_duplicate_and_is_counted_once(tmp_path):
    text = KINDS["text"][0] | DROP
    rows = {"id": [0, 1, 1, 2], "a": ["no", "too long", "yes", "long too"], "b": [*"abc", "longer"]}
    steps = {"where": "id > 0", "dedup": {"by": "id"}}
    root = build(tmp_path, {"a.parquet": rows}, columns={"a": text, "b": text}, rows=steps)
    data = shardmill.Dataset(root, "train")
    assert [bytes(row["a"]) for row in data] == [b"yes"]
    dropped = data.dropped().select(["step", "position"]).to_pydict()
    assert dropped == {"step": ["where", "overflow", "overflow"], "position": [0, 1, 3]}
    funnel = {row[1]: row[4] for row in sections(root)["funnel"].rows}
    assert (funnel["where"], funnel["overflow"]) == ("1", "2")


def test_a_percentile_drops_the_longest_files(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.wav": wav(np.arange(100 * n)) for n in range(1, 11)}
    audio = {"type": "audio", "sample_rate": 16000, "max_length": "p80", "overflow": "drop"}
    data = shardmill.Dataset(build(tmp_path, files, columns={"audio": audio}), "train")
    assert (len(data), data.columns["audio"].max_length) == (8, 1600)
    assert sorted(data.dropped()["source"].to_pylist()) == ["a/10.wav", "b/9.wav"]


def test_it_needs_a_max_length(tmp_path):
    with pytest.raises(Error, match="`overflow: drop` needs max_length"):
        build(tmp_path, columns={"x": {"type": "sequence", "overflow": "drop"}})
