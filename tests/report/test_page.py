import base64
import csv
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shardmill import Dataset
from shardmill.base.text import visible
from shardmill.cli.main import main
from shardmill.report.charts import bar_chart
from tests.browser import browser
from tests.building import build
from tests.projects import make_project, publish, run, set_params, write_rows
from tests.report.hostile import FILE, LABELS


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def sections(self):
        return [attrs["id"] for tag, attrs in self.tags if tag == "section"]


@pytest.fixture
def report(tmp_path, monkeypatch):
    def write(root, *arguments):
        monkeypatch.chdir(root)
        assert main(["report", "-o", str(tmp_path / "page.html"), *arguments]) == 0
        return Parsed(tmp_path / "page.html")

    return write


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Two revisions. The second adds a file with a hostile name, and a bad line."""
    root = make_project(tmp_path_factory.mktemp("page"))
    set_params(root, rows={"max_bad": 1})
    publish(root)
    write_rows(root / "raw" / FILE, range(200, 300), LABELS)
    with (root / "raw" / FILE).open("a", newline="") as file:
        csv.writer(file).writerow(["one", "cell", "too many"])
    publish(root)
    return root


def test_the_page_shows_every_figure_and_what_changed(published, report):
    page = report(published)
    figures = [
        "changes",
        "splits",
        "funnel",
        "columns",
        "quarantine",
        "classes",
        "class-rows-1",
        "mixing",
    ]
    assert page.sections() == [*figures, "lengths", "longest", "padding", "sample-train"]
    assert "300 rows (+100): 100 added, 0 removed, 0 changed." in page.texts
    assert {"data-v2", "What changed since data-v1", "300"} <= set(page.texts)
    first = bytes(Dataset(published).to_arrow()["text"][0].as_py()).decode()
    assert first in page.texts


def test_an_earlier_revision_is_shown_as_it_was(published, report):
    page = report(published, "data-v1", "--samples", "0")
    assert "200" in page.texts
    assert not {"quarantine", "class-rows-1", "longest", "sample-train"} & set(page.sections())


def test_hostile_labels_and_file_names_stay_text(published, report):
    page = report(published, "--samples", "300")
    assert set(LABELS) <= set(page.texts)
    assert any(text.startswith(FILE) for text in page.texts)
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert not [name for _, attrs in page.tags for name in attrs if name.startswith("on")]


def test_dvc_shows_the_same_figures(published, monkeypatch, capsys):
    monkeypatch.chdir(published)
    assert main(["report", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)["splits"]
    shown = json.loads(run(published, "dvc", "metrics", "show", "--json").stdout)
    assert shown[""]["data"]["data/metrics.json"]["data"] == figures
    assert (figures["train"]["rows"], figures["train"]["quarantined"]) == (300, 1)
    run(published, "dvc", "plots", "diff", "data-v1", "data-v2")
    plots = (published / "dvc_plots/index.html").read_text()
    assert plots.count("vegaEmbed(") == 4
    assert "<script>window.ran" not in plots


@pytest.mark.slow
def test_dvc_plots_data_that_has_no_lengths_or_labels(tmp_path):
    root = make_project(tmp_path)
    params = yaml.safe_load((root / "params.yaml").read_text())
    (root / "params.yaml").write_text(yaml.safe_dump({**params, "columns": {}}))
    publish(root)
    assert not run(root, "dvc", "plots", "show").stderr
    assert "input_place" in (root / "dvc_plots/index.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["data-v9"], "no revision"), (["--samples", "-1"], "from 0"), (["-o", "raw"], "a folder")],
)
def test_a_mistake_is_named(published, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(published)
    assert main(["report", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_every_kind_of_column_is_sampled(tmp_path, report):
    Image.new("RGB", (300, 200), "red").save(photo := io.BytesIO(), "JPEG")
    columns = {
        "photo": [photo.getvalue()],
        "pixels": pa.FixedSizeListArray.from_arrays(np.zeros(3 * 8 * 9, np.uint8), 3 * 8 * 9),
        "steps": [[0.5, 1.5]],
        "blob": [b"\x00\xff"],
        "nested": [{"a": 1}],
        "missing": pa.array([None], pa.float32()),
        "far": pa.array([2**60], pa.timestamp("ms")),
    }
    declared = {"photo": {"type": "image"}, "pixels": {"type": "tensor", "shape": [3, 8, 9]}}
    page = report(build(tmp_path, {"a.parquet": columns}, columns=declared))
    images = {attrs["src"] for tag, attrs in page.tags if tag == "img"}
    assert [image[:22] for image in images] == ["data:image/png;base64,"] * 2
    assert {"0.5 1.5", "00 ff", "{'a': 1}", "null", "[3, 8, 9]"} <= set(page.texts)


@pytest.mark.parametrize("kind", ["black on transparent", "white on transparent", "16 bits"])
def test_a_thumbnail_shows_the_drawing(tmp_path, report, kind):
    drawn = np.zeros((32, 32), np.uint8)
    drawn[:, :16] = 255
    pixels = {
        "black on transparent": np.dstack([drawn * 0] * 3 + [drawn]),
        "white on transparent": np.dstack([drawn * 0 + 255] * 3 + [drawn]),
        "16 bits": np.where(drawn, 40_000, 3000).astype(np.uint16),
    }
    Image.fromarray(pixels[kind]).save(png := io.BytesIO(), "PNG")
    files = {"a.parquet": {"photo": [png.getvalue()]}}
    page = report(build(tmp_path, files, columns={"photo": {"type": "image"}}))
    (address,) = [attrs["src"] for tag, attrs in page.tags if tag == "img"]
    shown = np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))
    assert abs(shown[:, :16].mean() - shown[:, 16:].mean()) > 50


def test_values_read_as_they_were_written_and_missing_figures_are_explained(tmp_path, report):
    text = "10\u00a0km 👩\u200d🔬 🫨"
    columns = {
        "price": [1234567.89],
        "narrow": pa.array([0.1], pa.float32()),
        "note": [text],
        "trick": ["a\u202eb\x1b"],
    }
    page = report(build(tmp_path, {"a.parquet": columns}))
    assert {"1234567.89", "0.1", text, "a\\u202eb\\x1b"} <= set(page.texts)
    assert any("{type: label}" in line and "tokenizer" in line for line in page.texts)


def test_audio_plays_and_trained_tokens_are_decoded(tmp_path, report):
    soundfile.write(sound := io.BytesIO(), np.zeros(1600), 16000, format="WAV")
    columns = {"sound": [sound.getvalue()], "frames": [sound.getvalue()], "text": ["hello there"]}
    declared = {
        "sound": {"type": "audio"},
        "frames": {"type": "audio", "log_mel": {"mels": 4}},
        "text": {"type": "text", "tokenizer": "bpe"},
    }
    page = report(build(tmp_path, {"a.parquet": columns}, columns=declared))
    (player,) = {attrs["src"] for tag, attrs in page.tags if tag == "audio"}
    assert player.startswith("data:audio/mpeg;base64,")
    assert {"hello there", "Lengths: frames or text"} <= set(page.texts)


def test_rows_in_two_splits_are_pointed_out(tmp_path, report):
    files = {"a.parquet": {"x": [1, 2, 3]}, "b.parquet": {"x": [3, 4]}}
    sources = {"dev": [{"url": "raw/a.parquet"}], "test": [{"url": "raw/b.parquet"}]}
    assert (
        "overlap"
        in report(build(tmp_path, files, sources=sources, rows={"dedup": True})).sections()
    )


def test_an_empty_split_and_thousands_of_classes_make_a_small_page(tmp_path, report):
    files = {"a.parquet": {"y": np.arange(3000)}, "b.parquet": {"y": pa.array([], pa.int64())}}
    sources = {"test": [{"url": "raw/b.parquet"}], "train": [{"url": "raw/a.parquet"}]}
    page = report(build(tmp_path, files, sources=sources, columns={"y": {"type": "label"}}))
    assert page.sections()[3:] == ["classes", "class-rows-1", "mixing", "not-shown", "sample-train"]
    assert (tmp_path / "page.html").stat().st_size < 250_000


@given(st.text(st.characters()))
def test_any_name_gives_a_well_formed_chart(name):
    chart = ElementTree.fromstring(bar_chart("title", [(name, 1, "1")]).svg.encode())
    assert visible(name) in ["", *chart.itertext()]


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_chromium_shows_the_page_offline(published, report, tmp_path, width):
    report(published)
    address = (tmp_path / "page.html").as_uri()
    with browser(tmp_path / "profile") as page:
        page.open(address, width)
        text = page.evaluate("document.body.innerText")
        assert [label for label in [*LABELS, FILE] if label not in text] == []
        assert page.evaluate("window.ran") is None
        heights = "[...document.querySelectorAll('svg')].map(e => e.getBoundingClientRect().height)"
        assert [height > 50 for height in page.evaluate(heights)] == [True] * 5
        labels = "[...document.querySelectorAll('text')].map(e => e.getBoundingClientRect().height)"
        assert min(page.evaluate(labels)) >= 12
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in page.requested() if not url.startswith("data:")] == [address]
