"""A revision's figures on the page of the run that published it."""

import base64
import hashlib
import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap

import httpx
from prefect import task
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from shardmill.base.git import remote_url
from shardmill.project import Project
from shardmill.report.contents import Section, describe_changes, describe_figures, describe_warnings
from shardmill.report.figures import compute_figures
from shardmill.revisions.resolve import open_revision

log = logging.getLogger(__name__)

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
                note = f"**Nothing new**\n\n{_literal(tag)} is still the latest revision."
                create_markdown_artifact(note, description=note)
                return
            prefix = key_prefix(project)
            for section in _sections(project, tag, previous_tag, accepted):
                with _sparing_the_refresh(section.key):
                    _publish(section, f"{prefix}-{section.key}", tag)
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
    revision, sections = open_revision(project.root, tag), []
    if accepted:
        note = f"Published with accept, though {'; and '.join(accepted)}."
        sections.append(Section("accepted", "Gates overridden", note))
    with _sparing_the_refresh("what changed"):
        previous = open_revision(project.root, previous_tag) if previous_tag else None
        sections += [*describe_warnings(previous, revision), describe_changes(previous, revision)]
    return sections + describe_figures(compute_figures(revision))


@contextmanager
def _sparing_the_refresh(what: str) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError:
        raise
    except Exception as error:
        log.warning("The run's page will not show %s: %s", what, error)


def _publish(section: Section, key: str, tag: str) -> None:
    # A run's page and a key's history show only descriptions, so each carries the gist.
    description = f"**{_literal(f'{tag}: {section.title.strip()}')}**\n\n{_literal(section.note)}"
    create_markdown_artifact(to_markdown(section) or description, key, description)
    for number, chart in enumerate(section.charts, start=1):
        address = f"data:image/svg+xml;base64,{base64.b64encode(chart.svg.encode()).decode()}"
        create_image_artifact(address, f"{key}-chart-{number}", _literal(f"{tag}, {chart.title}"))


def to_markdown(section: Section) -> str:
    blocks = []
    if section.rows:
        rule = ["--:" if i >= section.numbers_from else ":--" for i in range(len(section.header))]
        lines = [_row(section.header), "|".join(["", *rule, ""]), *map(_row, section.rows)]
        blocks.append("\n".join(lines))
    # Indented code has no closing mark for the text to imitate.
    lines = [part for line in section.lines for part in wrap(line, 90, subsequent_indent="    ")]
    blocks.append("\n".join(f"    {line}" for line in lines))
    return "\n\n".join(filter(None, blocks))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_literal, cells))} |"


def _literal(text: str) -> str:
    """Markdown for exactly this line of text."""
    return _SPECIAL.sub(lambda match: f"`{match[0]}`" if match["link"] else f"\\{match[0]}", text)
