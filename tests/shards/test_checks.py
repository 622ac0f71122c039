"""What a build says of its own result."""

import gzip
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from shardmill.report.page import render_page
from shardmill.revisions.resolve import open_revision
from tests.building import build
from tests.readers.samples import tar_of, zip_of
from tests.shards.stored import catalog, shuffled

TWO_SPLITS = {"train": [{"url": "raw/train"}], "test": [{"url": "raw/test"}]}
LABELS = {"y": {"type": "label"}}
SPLITS_IN_JSON = json.dumps({"name": "clinc", "text": "question " * 2000})


def table(numbers, label=lambda n: "ab"[n % 2]):
    return "id,y\n" + "".join(f"{n},{label(n)}\n" for n in numbers)


TWO_TABLES = {"a.csv": table(range(4)), "b.csv": table(range(4, 8))}


def noise(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(128, 128), dtype=np.uint8)
    Image.fromarray(pixels).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


@pytest.mark.parametrize(
    ("files", "params", "said"),
    [
        (
            {"train/a.csv": table(range(4)), "test/a.csv": "id,y\n8,a\n9,b.\n"},
            {"sources": TWO_SPLITS, "columns": LABELS},
            "test has classes of 'y' that train lacks: 'b.'.",
        ),
        (
            {"a.csv": table(range(4)), "copy of a.csv": table(range(4))},
            {},
            "The same content is in train/a.csv, train/copy of a.csv, so its rows repeat.",
        ),
        (
            {"train/a.csv": table(range(4)), "test/b.csv": table(range(4))},
            {"sources": TWO_SPLITS},
            "The same content is in test/b.csv, train/a.csv, so these splits share rows.",
        ),
        (
            {"a.csv": table(range(4)), "b.csv": "id\n9\n"},
            {},
            "Column 'y' is missing from train/b.csv",
        ),
        (
            {"a.zip": zip_of({"a.csv": table(range(4)), "b.csv": "id\n9\n"})},
            {},
            "Column 'y' is missing from train/a.zip/b.csv",
        ),
        (
            {"a.zip": zip_of(TWO_TABLES), "a.tar": tar_of({"c.csv": TWO_TABLES["b.csv"]})},
            {},
            "The same content is in train/a.tar/c.csv, train/a.zip/b.csv, so its rows repeat.",
        ),
        (
            dict.fromkeys(["a.zip", "b.zip"], zip_of(TWO_TABLES)),
            {},
            "The same content is in train/a.zip, train/b.zip, so its rows repeat.",
        ),
        (
            {
                "train/a.csv": table(range(4)),
                "test/b.csv.gz": gzip.compress(table(range(4)).encode()),
            },
            {"sources": TWO_SPLITS},
            "The same content is in test/b.csv.gz, train/a.csv, so these splits share rows.",
        ),
        (
            {
                "a.zip": zip_of(
                    {"cat/1.png": noise(1), "dog/1.png": noise(2), "dog/2.png": noise(1)}
                )
            },
            {},
            "The same content is in train/a.zip/cat/1.png, train/a.zip/dog/2.png, so its rows",
        ),
        ({"all.jsonl": SPLITS_IN_JSON}, {}, "train/all.jsonl has 18.0 kB, but gave one row."),
        (
            {"a.csv": table(range(4))},
            {"rows": {"holdout": {"splits": {"test": "id > 10"}}}},
            "rows.holdout gives test no rows.",
        ),
        (
            {"a.csv": "x\n" + "1.5\n" * 500 + "1.5.\n"},
            {"runtime": {"memory": "2kB"}},
            "stays text because of the cell in a.csv, line 502",
        ),
    ],
)
def test_what_looks_wrong_is_said_once_by_every_build_that_has_it(
    tmp_path, caplog, files, params, said
):
    for _ in ("built", "reused in another copy"):
        caplog.clear()
        (warning,) = catalog(shuffled(tmp_path, files, **params)).warnings
        assert said in warning
        assert [r.message for r in caplog.records if r.levelname == "WARNING"] == [warning]
        shutil.rmtree(tmp_path / ".shardmill" / "built")


def both_splits_in_one_archive():
    entries = {"train": "a.csv", "test": "b.csv"}
    sources = {s: [{"url": "raw/all.zip", "options": {"members": [m]}}] for s, m in entries.items()}
    return {"all.zip": zip_of(TWO_TABLES)}, {"sources": sources}


@pytest.mark.parametrize(
    ("files", "params"),
    [
        ({"a.csv": table(range(4)), "b.csv": table(range(4))}, {"rows": {"dedup": True}}),
        ({"a.csv": table(range(4)), "b.csv": "id,y\n", "c.csv": "id,y\n"}, {}),
        ({"cat/1.png": noise(1), "dog/1.png": noise(2)}, {}),
        ({f"{n}.json": json.dumps({"text": str(n) * 20_000}) for n in range(10)}, {}),
        (
            {"a.csv": table(range(100), lambda n: f"c{n // 5}")},
            {"columns": LABELS, "rows": {"holdout": {"fraction": 0.5, "by": "y"}}},
        ),
        both_splits_in_one_archive(),
    ],
)
def test_what_is_plainly_meant_raises_no_alarm(tmp_path, files, params):
    assert not catalog(shuffled(tmp_path, files, **params)).warnings


@pytest.mark.parametrize("by", [None, "id"])
def test_an_edited_file_is_reported_only_if_its_rows_can_change_sides(tmp_path, caplog, by):
    rows = {"holdout": {"fraction": 0.2, "by": by}}
    before = open_revision(build(tmp_path, {"a.csv": table(range(200))}, rows=rows))
    build(tmp_path, {"b.csv": table(range(200, 220))}, rows=rows)
    assert not caplog.text
    after = open_revision(build(tmp_path, {"a.csv": table(range(200), str)}, rows=rows))
    said = "a.csv changed, and rows are held out by their content"
    assert caplog.text.count(said) == render_page("p", after, before, 0).count(said) == (not by)
    assert not after.manifest.warnings  # the revision does not depend on the one before


def test_the_report_shows_the_warnings_as_text(tmp_path):
    files = {"a.csv": table(range(4)), "<b>.csv": table(range(4))}
    page = render_page("p", open_revision(build(tmp_path, files)), None, 0)
    assert page.count("The same content is in train/&lt;b&gt;.csv, train/a.csv") == 1
