"""`shardmill pull` brings local sources to what sources.lock pins."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from shardmill.base.wording import first_few
from shardmill.maintenance.pull import CONFLICTS, Pulled, pull
from shardmill.project import SOURCES_LOCK, Project

_MOST_LISTED = 10


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> int:
    pulled = pull(Project.find())
    print(json.dumps(asdict(pulled), indent=1) if args.json else _describe(pulled))
    return 1 if pulled.conflicts else 0


def _describe(pulled: Pulled) -> str:
    lines = [
        f"{title.capitalize()}: {first_few(paths, _MOST_LISTED)}"
        for title, paths in asdict(pulled).items()
        if paths
    ]
    if pulled.conflicts:
        lines.append(
            "A conflict is a file that was changed on both sides. Yours is as it was, and the "
            f"other side's is in {CONFLICTS}, unless it was removed there. Make yours what it "
            "should be, and run `shardmill refresh --accept`."
        )
    return "\n".join(lines) or f"No local source is behind {SOURCES_LOCK}."
