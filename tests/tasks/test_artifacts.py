import re
from html import unescape
from unittest.mock import Mock

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shardmill.base.text import visible
from shardmill.project import Project
from shardmill.report.section import Section
from shardmill.tasks import artifacts
from tests.projects import git, texts


@given(st.lists(st.sampled_from([*"<>&;|\\`*_[]()!#~:/.@ a\n\t\"'$", "://"]), max_size=18))
def test_any_text_is_one_cell_and_one_line_of_plain_text(parts):
    text = f"a{visible(''.join(parts))}z"
    markdown = artifacts.to_markdown(Section("key", "", "", ["name"], [[text]], lines=[text]))
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    (cell,) = re.findall(r"<td[^>]*>([^<]*)</td>", re.sub("</?code>", "", html))
    (line,) = re.findall(r"<code>([^<]*)\n</code>", html)
    assert unescape(cell) == unescape(line) == text


@pytest.fixture
def made(monkeypatch):
    """Each artifact's content and description, by the end of its key."""
    found = {}

    def create(content, key=None, description=None):
        found[key and key.split("-")[-1]] = content.replace("\\", ""), description.replace("\\", "")

    monkeypatch.setattr(artifacts, "create_markdown_artifact", create)
    monkeypatch.setattr(artifacts, "create_image_artifact", create)
    return found


def test_sections_keep_their_order_and_one_that_fails_spares_the_rest(root, made, monkeypatch):
    failing = Mock(side_effect=RuntimeError("a block is lost"))
    monkeypatch.setattr(artifacts, "CONTENTS", [failing, *artifacts.CONTENTS])
    artifacts.publish_artifacts.fn(Project(root), "data-v1", "data-v7", ["train fell"])

    assert made.keys() == {"report", "charts"}
    assert all(description.startswith("**data-v1**") for _, description in made.values())
    report, card = made["report"]
    assert re.findall("^### (\\w+)", report, re.MULTILINE) == [
        *("Gates", "What", "Splits", "Columns", "Class", "Mixing", "Lengths", "Padding")
    ]
    assert "though train fell" in report
    assert card.split("\n\n") == ["**data-v1**", "Gates overridden", "train: 200 rows"]
    assert not any(text in report for text in texts(root))


def test_an_idle_run_posts_one_note_outside_the_history(root, made):
    artifacts.publish_artifacts.fn(Project(root), "data-v1", "data-v1")
    assert made.keys() == {None}
    assert (
        " ".join(made[None][1].split()) == "**Nothing new** data-v1 is still the latest revision."
    )


def test_clones_share_a_history_and_projects_of_one_name_do_not(tmp_path):
    def prefix(folder, url=None):
        git(tmp_path, "init", folder)
        if url:
            git(tmp_path / folder, "remote", "add", "origin", url)
        return artifacts.key_prefix(Project(tmp_path / folder))

    alone = [prefix("a/My_Data"), prefix("b/My_Data")]
    assert alone[0] != alone[1]
    assert all(re.fullmatch("my-data-[0-9a-f]{4}", key) for key in alone)
    assert prefix("c", "https://git.invalid/t/news.git") == prefix(
        "d", "https://me:token@git.invalid/t/news.git"
    )


def test_a_server_that_has_gone_is_asked_only_once(root, monkeypatch):
    create = Mock(side_effect=httpx.ConnectError("refused"))
    monkeypatch.setattr(artifacts, "create_markdown_artifact", create)
    artifacts.publish_artifacts.fn(Project(root), "data-v1", None)
    assert create.call_count == 1


def test_a_revision_that_cannot_be_read_raises_nothing(tmp_path, made):
    artifacts.publish_artifacts.fn(Project(tmp_path), "data-v1", None)
    assert made == {}
