"""`shardmill diff` compares two revisions."""

import argparse
import json

from shardmill.project import Project
from shardmill.report.comparison import diff
from shardmill.revisions.resolve import open_revision


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a tag, Git revision or revision digest")
    parser.add_argument("b", metavar="B", nargs="?", help="another (default: the latest build)")
    parser.add_argument("--quick", action="store_true", help="read no shard, and so match no rows")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    root = Project.find().root
    a, b = open_revision(root, args.a), open_revision(root, args.b)
    changes = diff(a, b, match_rows=not args.quick)
    print(json.dumps(changes.to_json(), indent=2) if args.json else changes.describe())
