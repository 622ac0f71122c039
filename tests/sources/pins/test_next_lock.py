import os
import unicodedata

import pytest

from shardmill import Error

PAIRS = [("A.csv", "a.csv"), ("é.csv", unicodedata.normalize("NFD", "é.csv"))]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_entries_with_names_that_macos_confuses_are_set_apart(site, first, second):
    site.write({f"x/{first}": "1", f"y/{second}": "2"}).use("raw/x", "raw/y")
    assert site.download() == {f"train/{first}": b"1", f"train/(2)/{second}": b"2"}


def test_names_that_are_pinned_stay_and_draw_a_warning(site, caplog):
    site.write({"x/A.csv": "1", "y/b.csv": "2"}).use("raw/x", "raw/y").download()
    assert set(site.write({"y/a.csv": "3"}).download()) == {f"train/{n}.csv" for n in "Aab"}
    assert "cannot hold both train/A.csv and train/a.csv" in caplog.text


def test_a_disk_that_ignores_case_refuses_rather_than_overwrites(site, monkeypatch):
    site.use("raw").write({"A.csv": "1", "a.csv": "2", "0.csv": "3"})
    link = os.link
    monkeypatch.setattr(os, "link", lambda old, new: link(old, str(new).replace("A.csv", "a.csv")))
    with pytest.raises(Error, match="This disk cannot hold both train/A.csv and train/a.csv"):
        site.download()
