"""The story of docs/runs.md, with an oracle that watches what the loaders hand out."""

from collections import Counter

import pytest

from shardmill import Loader
from tests.test_docs import CHECKOUT, blocks


@pytest.mark.slow
def test_the_page_s_run_gives_each_row_once(tmp_path, monkeypatch, caplog):
    passes, iterate = [], Loader.__iter__

    def watched(loader):
        passes.append(rows := [])
        for batch in iterate(loader):
            texts = batch["text"][batch["text_mask"]].split(batch["text_length"].tolist())
            rows += [bytes(text.tolist()).decode() for text in texts]
            yield batch

    monkeypatch.setattr(Loader, "__iter__", watched)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    page = {}
    for _, code in blocks(CHECKOUT / "docs/runs.md", "python"):
        exec(code, page)

    before, after, _ = passes
    assert (page["first"].tag, page["second"].tag) == ("data-v1", "data-v2")
    assert sorted(int(text.split()[-1]) for text in before + after) == list(range(600))
    early, late = (Counter(text.rsplit(" ", 1)[0] for text in rows) for rows in (before, after))
    assert early["the mill grinds grian"] == pytest.approx(160, abs=20)
    assert late == {
        "the mill grinds grain": 300 - early["the mill grinds grian"],
        "flour = grain +": 200 - early["flour = grain +"],
        "1 + 1 <": 100,
    }
    assert "leaves out 200 that were given" in caplog.text
    assert "100 are new" in caplog.text
