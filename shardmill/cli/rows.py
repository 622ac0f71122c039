"""`shardmill rows` shows or exports a revision's rows, or those that differ from another's."""

import argparse
import csv
import logging
import shutil
import sys
from pathlib import Path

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

log = logging.getLogger(__name__)

_ROWS_ON_A_SCREEN = 20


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
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON Lines")
    form("-o", "--output", type=Path, metavar="FILE", help="write a .parquet, .csv or .jsonl file")


def run(args: argparse.Namespace) -> None:
    if args.limit is not None and args.limit < 0:
        raise Error(f"--limit is {args.limit}. Give a number of rows.")
    revision = resolve(open_repository(args.project or Project.find().root), args.rev)
    _kept_while_read = lock_build(revision)
    listing = _listing(revision, args)
    is_text = not (args.json or args.output)
    columns = _columns(listing, args.columns, with_ids=is_text)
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


def _listing(revision: Revision, args: argparse.Namespace) -> Listing:
    if args.diff is None:
        return StoredRows(revision.split(args.split), args.tokens).listing()
    earlier = resolve(revision.repository, args.diff)
    return DifferingRows(RowMatching.of(earlier, revision, args.split), args.tokens).listing()


def _columns(listing: Listing, given: str | None, with_ids: bool) -> list[str]:
    if given is None:
        return [f.name for f in listing.schema if with_ids or Role.of(f).type != ROW_ID]
    if given in listing.schema.names:
        return [given]
    names = next(csv.reader([given.replace("\n", " ")], skipinitialspace=True))
    return list(dict.fromkeys(names)) or [given]
