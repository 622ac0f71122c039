"""`shardmill report`: a revision's figures as one HTML page."""

import argparse
import json
import logging
from pathlib import Path

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.dropped.row_reader import RowReader
from shardmill.project import Project
from shardmill.report.figures import compute_figures
from shardmill.report.metrics import metrics_of
from shardmill.report.page import render_page
from shardmill.revisions.resolve import open_revision
from shardmill.revisions.revision import Revision

log = logging.getLogger(__name__)

_MAX_SAMPLES = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rev", nargs="?", metavar="REV", help="a tag or commit (default: the latest build)")
    add("--against", metavar="REV", help="show changes since this (default: the tag before)")
    add("--samples", type=int, default=10, metavar="N", help="most rows in a table (default: 10)")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="where to write (default: report.html)",
    )
    add("--json", action="store_true", help="print the figures instead of writing the page")


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.samples <= _MAX_SAMPLES:
        raise Error(f"--samples is {args.samples}. Give a number from 0 to {_MAX_SAMPLES}.")
    if args.output.is_dir():
        raise Error(f"{args.output} is a folder. Name a file, as {args.output / 'report.html'}.")
    project = Project.find()
    revision = open_revision(project.root, args.rev)
    if args.json:
        splits = metrics_of(compute_figures(revision))
        print(json.dumps({"revision": revision.digest, "tag": revision.tag, "splits": splits}))
        return
    previous = (
        open_revision(project.root, args.against) if args.against else _before(project, revision)
    )
    page = render_page(
        project.root.name, revision, previous, args.samples, RowReader(revision).read
    )
    write_bytes(args.output, page.encode())
    print(args.output)


def _before(project: Project, revision: Revision) -> Revision | None:
    tags = revision.repository.tags()
    earlier = tags[: tags.index(revision.tag)] if revision.tag in tags else tags
    try:
        return open_revision(project.root, earlier[-1]) if earlier else None
    except Error as error:
        log.warning("The page will not show what changed: %s", error)
        return None
