"""`shardmill revisions` lists a project's revisions."""

import argparse
import json
from dataclasses import asdict

from shardmill.base.sizes import format_size
from shardmill.project import Project
from shardmill.revisions.history import ListedRevision, history
from shardmill.revisions.resolve import open_repository


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", nargs="?", help="a folder or Git URL (default: this project)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    entries = history(open_repository(args.project or Project.find().root))
    if args.json:
        print(json.dumps([asdict(entry) for entry in entries], indent=2))
    elif not entries:
        print("No revisions yet. `shardmill refresh` makes the first.")
    else:
        rows = [("tag", "revision", "date", "size", "rows"), *map(_cells, entries)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def _cells(entry: ListedRevision) -> tuple[str, str, str, str, str]:
    rows = ", ".join(f"{name} {count:,}" for name, count in (entry.rows or {}).items())
    return (
        entry.tag or "(untagged)",
        (entry.revision or "-")[:12],
        (entry.date or "-")[:16].replace("T", " "),
        "-" if entry.bytes is None else format_size(entry.bytes),
        rows or "data not available",
    )
