"""The `shardmill` command: picks a command's module, and turns errors into messages."""

import argparse
import errno
import logging
import os
import sys
from importlib import import_module

from shardmill.base.collector import import_quickly
from shardmill.base.errors import Error

# Each is a module here with `configure(parser)` and `run(args)`. Only the one asked for is
# imported, so that no command pays for another's libraries.
COMMANDS = {
    "init": "write a data project",
    "refresh": "look at the sources again, build, push, commit and tag",
    "pull": "bring local sources, such as raw/, to what sources.lock pins",
    "serve": "run the Prefect server, its UI and a schedule",
    "revisions": "list the revisions",
    "rows": "show, compare or export rows",
    "diff": "compare two revisions",
    "verify": "hash a revision's bytes, and repair them",
    "report": "write a revision's figures as one HTML page",
    "trace": "find the source of a row",
    "tune": "measure the best number of loader workers",
    "gc": "remove what no revision needs",
    "stage": "run one stage, as dvc.yaml does",
}

_REMEDIES = {
    errno.ENOSPC: "Free some space and run again; finished work is kept.",
    errno.EDQUOT: "Free some space and run again; finished work is kept.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Use a folder that can be written.",
}


def main(argv: list[str] | None = None) -> int:
    """Runs the command that `argv` names, and returns its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("shardmill", description="Files to versioned shards.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            import_quickly(f"shardmill.cli.{name}").configure(command)
    args = parser.parse_args(argv)
    if args.version:
        print(import_module("importlib.metadata").version("shardmill"))
        return 0
    if args.command is None:
        parser.print_help()
        return 2
    _log_to_stderr()
    try:
        return import_module(f"shardmill.cli.{args.command}").run(args) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        print(f"error: {error}. {_REMEDIES.get(error.errno or 0, '')}".strip(), file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to carry on.", file=sys.stderr)
        sys.stdout.flush()
        os._exit(130)  # a normal exit would wait for running steps, which are safe to abandon
    return 1


def _log_to_stderr() -> None:
    log = logging.getLogger("shardmill")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
