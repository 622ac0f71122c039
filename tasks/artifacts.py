"""A revision's figures on the page of the run that published it.

Prefect lists a run's artifacts by their random ids. So the sections are one artifact, in which they
keep their order, and the charts are a second, because its Markdown shows no embedded picture.
"""

import base64
import hashlib
import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import TextWrapper, wrap

import httpx
from prefect import task
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from shardmill.base.git import remote_url
from shardmill.base.wording import counted
from shardmill.project import Project
from shardmill.report.charts import stacked
from shardmill.report.contents import CONTENTS
from shardmill.report.section import Section, Subject
from shardmill.revisions.resolve import open_revision

log = logging.getLogger(__name__)

# A card cuts each line of its description at its edge, even within a number.
_CARD_CHARACTERS = 26
_CODE_CHARACTERS = 60  # and code does not wrap

# Punctuation is escaped. Prefect links what looks like an address even then, unless it is code.
_SPECIAL = re.compile(r"(?P<link>[\w.+-]*(://|www\.|@)[\w.+:/@-]*)|[!-/:-@\[-`{-~]", re.IGNORECASE)


@task(name="report", task_run_name="report", cache_policy=NO_CACHE, persist_result=False)
def publish_artifacts(
    project: Project, tag: str, previous_tag: str | None, accepted: Sequence[str] = ()
) -> None:
    """Describe the revision `tag`. What cannot be shown is logged and left out."""
    try:
        with _sparing_the_refresh("the figures"):
            if tag == previous_tag:  # without a key, it stays out of the figures' history
                note = _card("Nothing new", [f"{tag} is still the latest revision."])
                create_markdown_artifact(note, description=note)
                return
            _publish(_sections(project, tag, previous_tag, accepted), key_prefix(project), tag)
    except httpx.TransportError:  # each of the rest would wait out its own retries
        log.warning("The run's page will not show the figures: Prefect does not answer.")


def key_prefix(project: Project) -> str:
    """The start of the artifacts' keys: the same in every clone, and in no other project."""
    place = remote_url(project.root) or f"{socket.gethostname()}:{project.root}"
    last_name = re.split("[/#:]", place.rstrip("/"))[-1].removesuffix(".git")
    name = re.sub("[^a-z0-9]+", "-", last_name.lower())[:40].strip("-") or "data"
    return f"{name}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:4]}"


def _sections(
    project: Project, tag: str, previous_tag: str | None, accepted: Sequence[str]
) -> list[Section]:
    sections, previous = [], None
    if accepted:
        title, note = (
            "Gates overridden",
            f"Published with accept, though {'; and '.join(accepted)}.",
        )
        sections.append(Section("accepted", title, note, headlines=[title]))
    with _sparing_the_refresh("what changed"):
        previous = open_revision(project.root, previous_tag) if previous_tag else None
    subject = Subject(open_revision(project.root, tag), previous, samples=0)
    for describe in CONTENTS:
        with _sparing_the_refresh("a section"):
            sections += describe(subject)
    return sections


@contextmanager
def _sparing_the_refresh(what: str) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError:
        raise
    except Exception as error:
        log.warning("The run's page will not show %s: %s", what, error)


def _publish(sections: Sequence[Section], prefix: str, tag: str) -> None:
    # A run's page and a key's history show only descriptions, so this one carries the gist.
    card = _card(tag, [line for section in sections for line in section.headlines])
    with _sparing_the_refresh("the report"):
        create_markdown_artifact("\n\n".join(map(to_markdown, sections)), f"{prefix}-report", card)
    if charts := [chart for section in sections for chart in section.charts]:
        svg = base64.b64encode(stacked(charts).svg.encode()).decode()
        card = _card(tag, [counted(len(charts), "chart")])
        create_image_artifact(f"data:image/svg+xml;base64,{svg}", f"{prefix}-charts", card)


def _card(title: str, lines: Sequence[str]) -> str:
    """Write a description whose lines are short enough to be shown whole."""
    parts = [part for line in lines for part in wrap(line, _CARD_CHARACTERS)]
    return "\n\n".join([f"**{_literal(title)}**", *map(_literal, parts)])


def to_markdown(section: Section) -> str:
    """Write a section's figures. Its examples are rows of the data, and stay out."""
    blocks = [f"### {_literal(section.title)}", _literal(section.note)]
    if section.rows:
        rule = ["--:" if i >= section.numbers_from else ":--" for i in range(len(section.header))]
        lines = [_row(section.header), "|".join(["", *rule, ""]), *map(_row, section.rows)]
        blocks.append("\n".join(lines))
    # Indented code has no closing mark for the text to imitate.
    wrapper = TextWrapper(_CODE_CHARACTERS, subsequent_indent="    ", break_on_hyphens=False)
    lines = [part for line in section.lines for part in wrapper.wrap(line)]
    blocks.append("\n".join(f"    {line}" for line in lines))
    for command in section.commands:
        blocks += [_literal(f"{command.caption}:"), f"    {command.line}"]
    return "\n\n".join(filter(None, blocks))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_literal, cells))} |"


def _literal(text: str) -> str:
    """Markdown for exactly this line of text."""
    return _SPECIAL.sub(lambda match: f"`{match[0]}`" if match["link"] else f"\\{match[0]}", text)
