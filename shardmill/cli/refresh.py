"""`shardmill refresh` looks at the sources again, builds, and publishes a revision."""

import json
import signal
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial

from shardmill.base.collector import import_quickly
from shardmill.flows.session import prefect_session
from shardmill.params.parser import load_params
from shardmill.project import Project
from shardmill.publishing.commit import require_committable
from shardmill.publishing.preview import preview
from shardmill.publishing.refresh import Outcome, Request
from shardmill.publishing.turns import require_no_writer

_FLAGS = {
    "--dry-run": "show what changed and what it would cost; change nothing",
    "--compact": "reshuffle all generations into as few as possible",
    "--force": "download every remote file afresh",
    "--accept": "publish even if a gate objects",
    "--push-tag": "push the tag to the Git remote",
    "--remote-only": "keep the data on the DVC remote, and no copy of it here",
    "--json": "print the result as JSON",
}


def configure(parser: ArgumentParser) -> None:
    for flag, summary in _FLAGS.items():
        parser.add_argument(flag, action="store_true", help=summary)


def run(args: Namespace) -> None:
    project = Project.find()
    request = Request(
        args.compact, args.force, args.accept, args.push_tag, remote_only=args.remote_only
    )
    with redirect_stdout(sys.stderr):  # a user's generator may print
        result = preview(project, request) if args.dry_run else _run_flow(project, request)
    print(json.dumps(result.to_json(), indent=1) if args.json else result.describe())


def _run_flow(project: Project, request: Request) -> Outcome:
    # Prefect takes seconds to start, so what can be refused at once is.
    load_params(project)
    require_committable(project)
    require_no_writer(project)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with prefect_session() as is_temporary:
        import_quickly("shardmill.flows.refresh")
        from shardmill.flows.recording import run_flow
        from shardmill.flows.refresh import refresh
        from shardmill.tasks.chain import chain

        return run_flow(
            partial(refresh, str(project.root), **asdict(request)),
            partial(chain, project, request),
            is_temporary=is_temporary,
        )
