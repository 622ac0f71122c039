"""`shardmill init` writes a data project."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from shardmill.scaffold.new_project import init


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")
    parser.add_argument(
        "--source",
        metavar="PATH_OR_URL",
        action="append",
        default=[],
        help="a source of train, or a whole hf:// data set; may be repeated (default: raw/)",
    )


def run(args: Namespace) -> None:
    scaffold = init(args.folder, list(dict.fromkeys(args.source)))
    root = scaffold.project.root
    if not scaffold.written:
        print(f"{root} is a project already. Nothing changed.")
        return
    if scaffold.is_new_repository:
        print(f"Made a project in {root}, as a new Git repository.")
    else:
        print(f"Wrote {', '.join(scaffold.written)} in {root}.")
    change_folder = "" if root == Path.cwd() else f"cd {shlex.quote(str(args.folder))} && "
    if not args.source:
        print("Put your files in raw/, or name them in params.yaml.")
    print(f"To build and publish a revision: {change_folder}shardmill refresh")
