import re
from html import unescape
from unittest.mock import Mock

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shardmill.project import Project
from shardmill.report.sections import Section
from shardmill.report.text import visible
from shardmill.tasks import artifacts
from tests.building import build


@given(st.lists(st.sampled_from([*"<>&;|\\`*_[]()!#~:/.@ a\n\t\"'$", "://"]), max_size=25))
def test_any_text_is_one_cell_and_one_line_of_plain_text(parts):
    text = f"a{visible(''.join(parts))}z"
    markdown = artifacts.to_markdown(Section("key", "", "", ["name"], [[text]], lines=[text]))
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    (cell,) = re.findall(r"<td[^>]*>([^<]*)</td>", re.sub("</?code>", "", html))
    (line,) = re.findall(r"<code>([^<]*)\n</code>", html)
    assert unescape(cell) == unescape(line) == text


@pytest.fixture
def keys(monkeypatch):
    """Of the artifacts made. The table of splits is refused, as by a server in trouble."""
    made = []

    def create(content, key, description):
        if key == "splits":
            raise RuntimeError("the server is in trouble")
        made.append(key)

    monkeypatch.setattr(artifacts, "create_markdown_artifact", create)
    monkeypatch.setattr(artifacts, "create_image_artifact", create)
    return made


def test_what_cannot_be_shown_spares_the_rest(tmp_path, keys):
    root = build(tmp_path, {"a.parquet": {"x": [1, 2, 3]}})
    artifacts.publish_artifacts.fn(Project(root), "data-v7")  # there is no such tag either
    assert keys == ["columns", "mixing", "mixing-chart-1"]


def test_a_server_that_has_gone_is_asked_only_once(tmp_path, monkeypatch):
    create = Mock(side_effect=httpx.ConnectError("refused"))
    monkeypatch.setattr(artifacts, "create_markdown_artifact", create)
    artifacts.publish_artifacts.fn(Project(build(tmp_path, {"a.parquet": {"x": [1]}})), None)
    assert create.call_count == 1


def test_a_build_that_cannot_be_read_raises_nothing(tmp_path, keys):
    artifacts.publish_artifacts.fn(Project(tmp_path), None)
    assert keys == []
