"""`shardmill rows` shows or exports a revision's rows, or those that were dropped or differ."""

import argparse
import csv
import logging
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.project import Project
from shardmill.report.listing.differing import DifferingRows
from shardmill.report.listing.files import write_file, write_json_lines
from shardmill.report.listing.listing import Listing, Role
from shardmill.report.listing.stored import ROW_ID, StoredRows
from shardmill.report.listing.terminal import print_fitted, print_tabbed
from shardmill.revisions.in_use import lock_build
from shardmill.revisions.resolve import open_repository, resolve
from shardmill.revisions.revision import Revision
from shardmill.revisions.row_matching import RowMatching

if TYPE_CHECKING:
    from shardmill.dropped.listing import DroppedListing

log = logging.getLogger(__name__)

_ROWS_ON_A_SCREEN = 20
_EVERY_STEP = ""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("project", nargs="?", help="a folder or Git URL (default: this project)")
    add("--rev", help="the revision (default: the latest build)")
    add("--split", default="train", help="the split (default: train)")
    add("--where", metavar="SQL", help="a condition on the rows as they are shown")
    add("--columns", metavar="A,B", help="the columns to show, in this order")
    add("--limit", type=int, metavar="N", help="at most N rows (default: 20 on a screen, else all)")
    add("--tokens", action="store_true", help="leave tokenized text as its ids")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--diff", metavar="REV", help="the rows that were changed, removed or added since REV")
    which(
        "--dropped",
        nargs="?",
        const=_EVERY_STEP,
        metavar="STEP",
        help="the rows that the build left out, or that this step did, each with its reason",
    )
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON Lines")
    form("-o", "--output", type=Path, metavar="FILE", help="write a .parquet, .csv or .jsonl file")


def run(args: argparse.Namespace) -> None:
    if args.limit is not None and args.limit < 0:
        raise Error(f"--limit is {args.limit}. Give a number of rows.")
    revision = resolve(open_repository(args.project or Project.find().root), args.rev)
    _kept_while_read = lock_build(revision)
    is_text = not (args.json or args.output)
    listing = _listing(revision, args, is_text)
    columns = _columns(listing.schema, args.columns, with_ids=is_text)
    is_screen = is_text and sys.stdout.isatty()
    limit = _ROWS_ON_A_SCREEN if is_screen and args.limit is None else args.limit
    rows = listing.chosen(columns, args.where, limit)
    if args.output:
        write_file(rows, args.output)
        print(args.output)
    elif args.json:
        write_json_lines(rows, sys.stdout.buffer)
    elif not is_screen:
        print_tabbed(rows)
    elif not (shown := print_fitted(rows, shutil.get_terminal_size().columns)):
        log.info("No rows.")
    elif shown == limit and args.limit is None:
        log.info("These are the first %d rows. --limit N shows more.", limit)


def _listing(
    revision: Revision, args: argparse.Namespace, is_text: bool
) -> "Listing | DroppedListing":
    if args.dropped is not None:
        # Only this listing waits for the readers.
        from shardmill.dropped.listing import DroppedListing
        from shardmill.dropped.rows import DroppedRows

        return DroppedListing(DroppedRows(revision, args.split, args.dropped or None), is_text)
    if args.diff is None:
        return StoredRows(revision.split(args.split), args.tokens).listing()
    earlier = resolve(revision.repository, args.diff)
    return DifferingRows(RowMatching.of(earlier, revision, args.split), args.tokens).listing()


def _columns(schema: pa.Schema, given: str | None, with_ids: bool) -> list[str]:
    if given is None:
        return [f.name for f in schema if with_ids or Role.of(f).type != ROW_ID]
    if given in schema.names:
        return [given]
    names = next(csv.reader([given.replace("\n", " ")], skipinitialspace=True))
    return list(dict.fromkeys(names)) or [given]
