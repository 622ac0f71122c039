"""The rows that the report shows, and the commands that it gives for the rest."""

import base64
import io
import json
import subprocess

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from PIL import Image

from shardmill import Dataset
from shardmill.cli.main import main
from shardmill.report.contents import CONTENTS
from shardmill.report.page import render_page
from shardmill.report.section import Subject
from shardmill.report.sections import changes, class_rows
from shardmill.revisions import shown_rows
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.resolve import open_revision
from tests.browser import browser
from tests.building import build
from tests.projects import make_project, publish, set_params, write_rows
from tests.report.hostile import LABELS

TEXT = {"type": "text", "tokenizer": "bytes"}
CLASSES = [*LABELS, "it's", "$(echo a) $HOME!", 'a  "b"', "two\nlines\u202e", "x' OR '1'='1"]


def sections(root, against=None, samples=10):
    previous = against and open_revision(root, against)
    subject = Subject(open_revision(root), previous, samples)
    return {section.key: section for describe in CONTENTS for section in describe(subject)}


def row_ids(examples):
    return [int(row[0].text) for row in examples.sample.rows]


@pytest.fixture
def pasted(monkeypatch, capfd):
    """Runs a command with the arguments that a real shell finds in it, and gives its rows."""

    def run(root, command, columns="row_id"):
        script = f"shardmill() {{ printf '%s\\0' \"$@\"; }}\n{command.line}"
        words = subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]
        monkeypatch.chdir(root)
        capfd.readouterr()
        assert main([*words, "--json", "--columns", columns]) == 0
        return [json.loads(line)[columns] for line in capfd.readouterr().out.splitlines()]

    return run


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (CLASSES * 4, {}),
        ([7, 7, 3, None, 7, 7], {"missing": 3}),
        ([["a", "it's"], [], ["it's"], ["b", "a"]], {"multiple": True}),
    ],
)
def test_each_class_has_its_own_rows_and_a_command_for_all(tmp_path, pasted, values, keys):
    name = 'order\'s "kind"'
    root = build(tmp_path, {"a.parquet": {name: values}}, columns={name: {"type": "label", **keys}})
    stored = [np.atleast_1d(value) for value in Dataset(root).to_arrow()[name].to_pylist()]
    numbers = range(len(Dataset(root).classes[name]))
    expected = [[i for i, labels in enumerate(stored) if number in labels] for number in numbers]

    shown = sections(root)["class-rows-1"].examples
    listed = [pasted(root, examples.commands[0]) for examples in shown]
    assert sorted(listed) == sorted(filter(None, expected))
    assert list(map(row_ids, shown)) == [ids[:3] for ids in listed]


def test_the_longest_rows_are_found_across_generations_and_columns(tmp_path, pasted):
    random = np.random.default_rng(0)
    for name, lengths in zip("ab", random.permutation(1200).reshape(2, 2, 300) + 1, strict=True):
        table = {c: ["x" * n for n in own] for c, own in zip("pq", lengths, strict=True)}
        root = build(tmp_path, {f"{name}.parquet": table}, columns={"p": TEXT, "q": TEXT})
    data = Dataset(root)
    assert len(data.reader.generations) == 2
    lengths = np.array([max(len(row["p"]), len(row["q"])) for row in data.to_arrow().to_pylist()])
    ranked = np.argsort(-lengths).tolist()

    [examples] = sections(root)["longest"].examples
    assert row_ids(examples) == ranked[:5]
    assert pasted(root, examples.commands[0]) == sorted(ranked[:20])
    assert pasted(root, examples.commands[1]) == sorted(ranked[:7])  # from the 99th percentile


def test_a_rare_class_does_not_make_the_report_read_all(tmp_path, monkeypatch, pasted):
    labels = ["common"] * 4000 + [f"rare {n}" for n in range(20)]
    table = {"y": labels, "filler": [f"{n:0500}" for n in range(len(labels))]}
    build(tmp_path, {"a.parquet": table}, columns={"y": {"type": "label"}})
    later = {"b.parquet": {"y": ["new"], "filler": [""]}}
    root = build(tmp_path, later, columns={"y": {"type": "label"}})
    subject, read, read_blocks = Subject(open_revision(root), None, 10), [], SplitReader.read_blocks
    assert subject.figures
    monkeypatch.setattr(class_rows, "_MAX_READS", 3)
    monkeypatch.setattr(class_rows, "_BYTES_PER_READ", 1)
    monkeypatch.setattr(SplitReader, "read_blocks", lambda *a: read.extend(a[2]) or read_blocks(*a))

    [section] = class_rows.show_class_rows(subject)
    assert len(read) == 3
    assert [len(e.sample.rows) for e in section.examples if e.title == "new (1 row)"] == [1]
    unseen = next(examples for examples in section.examples if not examples.sample.rows)
    assert unseen.note
    assert len(pasted(root, unseen.commands[0])) == 1


@pytest.mark.slow
def test_changes_are_counted_row_by_row_unless_that_reads_too_much(tmp_path, monkeypatch, pasted):
    root = make_project(tmp_path)
    set_params(root, columns={"text": {"type": "text"}}, rows={"key": "text"})
    publish(root)
    write_rows(root / "raw/a.csv", range(2, 204))
    edited = (root / "raw/a.csv").read_text().replace("even", "odd", 1)
    (root / "raw/a.csv").write_text(edited)
    publish(root)

    section = sections(root, "data-v1")["changes"]
    assert section.headlines == ["4 added", "2 removed", "1 changed"]
    assert pasted(root, section.commands[0], "change") == [
        "changed",
        *["removed"] * 2,
        *["added"] * 4,
    ]

    monkeypatch.setattr(changes, "_MAX_MATCHED_BYTES", 100)
    section = sections(root, "data-v1")["changes"]
    assert section.headlines == ["+2 rows"]
    assert section.commands[0].line == "shardmill diff data-v1 data-v2"


def tone(seconds, file_format, rate=16_000, hertz=440):
    samples = np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate) / 2
    soundfile.write(file := io.BytesIO(), samples, rate, format=file_format)
    return file.getvalue()


def content_of(address):
    return io.BytesIO(base64.b64decode(address.partition(",")[2]))


def only_cell(tmp_path, value, keys):
    root = build(tmp_path, {"a.parquet": {"x": [value]}}, columns={"x": keys})
    found = sections(root)
    return found["sample-train"].examples[0].sample.rows[0][1], found


@pytest.mark.parametrize(
    ("seconds", "file_format", "rate", "told"),
    [(65, "WAV", 8000, "1 min 5 s, 8 kHz"), (1.5, "MP3", 44_100, "1.50 s, 44.1 kHz")],
)
def test_any_recording_has_its_duration_and_a_small_clip(
    tmp_path, seconds, file_format, rate, told
):
    cell, _ = only_cell(tmp_path, tone(seconds, file_format, rate), {"type": "audio"})
    assert cell.detail.startswith(told)
    assert len(cell.audio) < 100_000
    samples, rate = soundfile.read(content_of(cell.audio))
    assert len(samples) / rate == pytest.approx(min(seconds, 10), abs=0.1)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(440, abs=2)


def test_log_mel_frames_are_a_picture_and_are_called_frames(tmp_path):
    keys = {"type": "audio", "log_mel": {"mels": 32}, "max_length": 50}
    cell, found = only_cell(tmp_path, tone(1, "WAV"), keys)
    assert cell.detail == "50 frames of 32"
    brightness = np.array(Image.open(content_of(cell.image)).convert("L")).mean(axis=1)
    assert 1 - brightness.argmax() / len(brightness) == pytest.approx(550 / 2840, abs=0.05)  # mels
    for key in ("columns", "lengths", "padding"):
        words = f"{found[key].note} {found[key].header} {found[key].rows}".lower()
        assert "frame" in words
        assert "token" not in words


def test_recordings_are_measured_in_seconds(tmp_path):
    files = {"a.parquet": {"x": [tone(seconds, "WAV") for seconds in (0.5, 1, 3)]}}
    found = sections(build(tmp_path, files, columns={"x": {"type": "audio", "sample_rate": 8000}}))
    cells = dict(zip(found["lengths"].header, found["lengths"].rows[0], strict=True))
    assert [cells[key] for key in ("Seconds", "Mean", "Min")] == ["4.50", "1.50", "0.50"]
    assert found["longest"].note == "In train the longest row has 3.00 s."
    assert "len(" not in str(found["longest"].examples[0].commands)
    assert "Packed" not in str(found["padding"].rows)


def test_a_column_of_lengths_is_compared_as_it_is(tmp_path):
    found = sections(build(tmp_path, {"a.parquet": {"n": [3, 9]}}, index={"length": "n"}))
    assert found["longest"].examples[0].commands[-1].line.endswith("""--where '"n" >= 9'""")


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_frames_without_contrast_are_still_drawn(tmp_path, value):
    frames = pa.array([[[value] * 8] * 3], pa.list_(pa.list_(pa.float32(), 8)))
    root = build(tmp_path, {"a.parquet": {"x": frames}})
    assert sections(root)["sample-train"].examples[0].sample.rows[0][1].image


def test_media_past_the_limit_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(shown_rows, "_MAX_MEDIA_BYTES", 8000)
    files = {"a.parquet": {"x": [tone(0.5, "WAV")] * 10}}
    root = build(tmp_path, files, columns={"x": {"type": "audio"}})
    cells = [row[1] for row in sections(root)["sample-train"].examples[0].sample.rows]
    assert 0 < sum(len(cell.audio) for cell in cells) <= 8000
    assert cells[-1].detail.startswith("0.50 s")
    assert "left out" in cells[-1].detail


@pytest.mark.slow
def test_chromium_shows_samples_and_ten_classes_on_a_phone(tmp_path):
    sounds = [tone(15, "WAV"), tone(1, "MP3"), *[tone(0.2, "FLAC")] * 8]
    text = "a sentence that is long enough to need more than one line on a phone"
    table = {"sound": sounds, "mel": sounds, "y": CLASSES, "text": [text] * 10}
    columns = {
        "sound": {"type": "audio"},
        "mel": {"type": "audio", "log_mel": {}},
        "y": {"type": "label"},
    }
    root = build(tmp_path / "project", {"a.parquet": table}, columns=columns)
    (tmp_path / "page.html").write_text(render_page("p", open_revision(root), None, 10))

    with browser(tmp_path / "profile") as page:

        def each(selector, expression):
            elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
            return page.evaluate(f"{elements}.map(e => {expression})")

        for width in (1280, 390):
            page.open((tmp_path / "page.html").as_uri(), width)
            fits = "e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth"
            assert each("#classes .scroll, #sample-train .scroll", fits) == [True, True]
        assert min(each("[data-column=text] div", "e.clientWidth")) > 300
        assert max(each(".sample td div", "e.getBoundingClientRect().right")) <= 390
        assert set(each("#sample-train img", "e.naturalWidth")) == {240}
        page.wait("[...document.querySelectorAll('#sample-train audio')].every(e => e.duration)")
        assert sorted(each("#sample-train audio", "Math.round(e.duration)"))[-2:] == [1, 10]
