"""The code of rows.map and of generators, under DVC and in a refresh."""

import signal

import psutil
import pytest

from shardmill.base.lifetime import is_alive
from shardmill.params.parser import load_params
from shardmill.pipeline.graph import watched_paths
from tests.building import write_params
from tests.projects import (
    git,
    make_project,
    publish,
    records,
    run,
    set_params,
    start_refresh,
    texts,
    wait_for,
    write_rows,
)

PREP = "from words import MARK\ndef clean(row):\n    return {**row, 'text': MARK + row['text']}\n"
FEED = "from words import MARK\ndef rows():\n    yield {'text': MARK, 'category': 'odd'}\n"


def marks(root, rev=None):
    return {text[0] for text in texts(root, rev)}


def add_map(root):
    (root / "prep.py").write_text(PREP)
    (root / "words.py").write_text("MARK = 'A'")
    set_params(root, rows={"map": "prep:clean"})


def test_the_files_of_a_saved_tokenizer_and_of_the_map_are_the_reshuffles_deps(tmp_path):
    columns = {"text": {"type": "text", "tokenizer": "saved"}}
    project = write_params(tmp_path, columns=columns)
    add_map(tmp_path)
    (tmp_path / "saved").mkdir()
    for name in ("tokenizer.json", "chat_template.jinja", "weights.bin"):
        (tmp_path / "saved" / name).touch()

    deps = watched_paths(project, load_params(project), "reshuffle")

    assert deps == ["saved/chat_template.jinja", "saved/tokenizer.json", "prep.py", "words.py"]


def test_a_refresh_commits_the_maps_modules_and_an_edit_makes_a_revision(root):
    add_map(root)
    assert publish(root).tag == "data-v2"
    assert git(root, "status", "--porcelain") == "?? raw/a.csv"

    (root / "words.py").write_text("MARK = 'B'")
    assert publish(root).tag == "data-v3"

    assert (marks(root, "data-v2"), marks(root, "data-v3")) == ({"A"}, {"B"})
    assert git(root, "show", "data-v3:words.py") == "MARK = 'B'"
    (root / "words.py").write_text("MARK = 'B'  # the same rows")
    assert not publish(root).published
    assert not publish(root).stages


@pytest.mark.slow
def test_an_edit_rebuilds_under_plain_dvc_though_no_refresh_has_seen_the_map(root):
    add_map(root)
    run(root, "dvc", "repro")
    (root / "words.py").write_text("MARK = 'B'")
    run(root, "dvc", "repro")
    assert marks(root) == {"B"}

    git(root, "add", "prep.py", "words.py")
    (root / "words.py").write_text("MARK = 'C'")
    run(root, "dvc", "exp", "run", "--temp", "--name", "other")
    assert marks(root) == {"B"}
    run(root, "dvc", "exp", "apply", "other")
    assert marks(root) == {"C"}


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_function_that_hangs_ends_with_the_refresh(root, ending):
    before = records(root)
    add_map(root)
    write_rows(root / "raw" / "new.csv", range(500, 510))  # so that there is something to restore
    (root / "words.py").write_text("import time; open('started', 'w'); time.sleep(600)")

    with start_refresh(root) as refresh:
        wait_for((root / "started").exists)
        children = psutil.Process(refresh.pid).children()
        refresh.send_signal(ending)

    wait_for(lambda: not any(is_alive(child.pid) for child in children))
    assert children
    assert (records(root) == before) == (ending == signal.SIGINT)


@pytest.mark.slow
def test_a_generators_edited_or_uncommitted_code_is_reported(tmp_path, caplog, cli):
    root = make_project(tmp_path, sources={"train": [{"generator": "feed:rows"}]})
    (root / "feed.py").write_text(FEED)
    (root / "words.py").write_text("MARK = 'A'")
    git(root, "add", "feed.py")
    git(root, "commit", "-qm", "Add the generator")

    publish(root)

    assert "code is not committed: words.py." in caplog.text
    assert "- words.py" in (root / "dvc.yaml").read_text()
    (root / "words.py").write_text("MARK = 'B'")
    git(root, "add", "words.py")
    git(root, "commit", "-qm", "Change the generator")
    caplog.clear()
    assert marks(root, publish(root).tag) == {"B"}
    assert "generator" not in caplog.text
    assert "has changed since" not in cli(root, "stage", "download")[1]
    (root / "words.py").write_text("MARK = 'C'")
    assert "has changed since its rows were pinned" in cli(root, "stage", "download")[1]
