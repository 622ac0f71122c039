"""`shardmill trace` finds the source and position of a row."""

import argparse
import json
from dataclasses import asdict

from shardmill.project import Project
from shardmill.revisions.dataset import Dataset


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", metavar="ROW_ID", type=int, nargs="+", help="a batch's row_id")
    parser.add_argument("--split", default="train", help="the split (default: train)")
    parser.add_argument("--rev", help="the revision (default: the latest build)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    data = Dataset(Project.find().root, args.split, args.rev)
    origins = [(row, data.trace(row)) for row in args.rows]
    if args.json:
        print(json.dumps([{"row_id": row, **asdict(found)} for row, found in origins], indent=2))
    else:
        for row, found in origins:
            print(f"row {row}: {found if found.source.isprintable() else repr(str(found))}")
