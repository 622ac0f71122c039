"""A correction that changes a project's rows shows in the summary."""

import shutil

import pytest

from shardmill.columns import fingerprint
from shardmill.formats.corrections import CORRECTIONS
from shardmill.project import BUILT, SHARDS
from tests.shards.stored import column, shuffled

ROWS = {"holdout": {"fraction": 0.3, "by": "patient"}}


def visits(numbers, ending=""):
    return "id,patient\n" + "".join(f"{n},{n % 50}{ending}\n" for n in numbers)


@pytest.fixture
def by_spelling(tmp_path, monkeypatch):
    """Built as release 0.1.0 did it, with 12.0 another patient than 12."""
    with monkeypatch.context() as patch:
        patch.setitem(CORRECTIONS, "holdout", 0)
        patch.setattr(fingerprint, "plain_numbers", lambda text, *_, **__: text)
        shuffled(tmp_path, {"plain.csv": visits(range(100))}, rows=ROWS)
        shuffled(tmp_path, {"pandas.csv": visits(range(100, 300), ".0")}, rows=ROWS)
    shutil.copytree(tmp_path / SHARDS, tmp_path / BUILT / "in place of DVC's cache")
    return tmp_path


def test_the_rows_that_changed_sides_are_counted_once(by_spelling, caplog):
    before = set(column(by_spelling, "id", "validation"))
    root = shuffled(by_spelling, {"new.csv": visits(range(300, 320))}, rows=ROWS)
    moved = {n for n in before ^ set(column(root, "id", "validation")) if n < 300}
    assert min(moved) >= 100
    corrected, counted = caplog.messages
    assert "corrects how train was built from pandas.csv" in corrected
    assert "200 rows, as before" in corrected
    assert counted.startswith(f"{len(moved)} rows have changed sides")
    caplog.clear()
    shuffled(root, rows=ROWS)
    assert not caplog.text


def test_an_edit_is_not_taken_for_a_correction(by_spelling, caplog):
    shuffled(by_spelling, {"pandas.csv": visits(range(100, 290), ".0")}, rows=ROWS)
    assert not caplog.text
