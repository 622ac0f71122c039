"""A build's figures on its run's page in Prefect."""

import base64
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap

import httpx
from prefect import task
from prefect.artifacts import create_image_artifact, create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from shardmill.project import Project
from shardmill.report.figures import compute_figures
from shardmill.report.sections import Section, describe_changes, describe_figures
from shardmill.revisions.resolve import open_revision, open_workspace

log = logging.getLogger(__name__)

# Punctuation is escaped. Prefect links what looks like an address even then, unless it is code.
_SPECIAL = re.compile(r"(?P<link>[\w.+-]*(://|www\.|@)[\w.+:/@-]*)|[!-/:-@\[-`{-~]", re.IGNORECASE)


@task(name="report", task_run_name="report", cache_policy=NO_CACHE, persist_result=False)
def publish_artifacts(project: Project, previous_tag: str | None) -> None:
    """Describe the build in the workspace. What cannot be shown is logged and left out."""
    sections = []
    with _sparing_the_refresh("what changed"):
        previous = open_revision(project.root, previous_tag) if previous_tag else None
        sections.append(describe_changes(previous, open_workspace(project)))
    with _sparing_the_refresh("the figures"):
        sections += describe_figures(compute_figures(open_workspace(project)))
    for section in sections:
        with _sparing_the_refresh(section.key):
            try:
                _publish(section)
            except httpx.TransportError:  # each of the rest would wait out its own retries
                log.warning("The run's page will not show the figures: Prefect does not answer.")
                return


@contextmanager
def _sparing_the_refresh(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("The run's page will not show %s: %s", what, error)


def _publish(section: Section) -> None:
    # A run's page shows only descriptions, so each carries its section's gist.
    description = f"**{_literal(section.title.strip())}**\n\n{_literal(section.note)}"
    create_markdown_artifact(to_markdown(section) or description, section.key, description)
    for number, chart in enumerate(section.charts, start=1):
        address = f"data:image/svg+xml;base64,{base64.b64encode(chart.svg.encode()).decode()}"
        create_image_artifact(address, f"{section.key}-chart-{number}", _literal(chart.title))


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
