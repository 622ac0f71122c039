"""`shardmill serve`: the Prefect server, its UI and a schedule."""

import argparse
import os
import re
from datetime import timedelta

from shardmill.base.errors import Error
from shardmill.flows.session import server_is_configured
from shardmill.params.parser import load_params
from shardmill.pipeline.remote_only import require_remote_only_allowed
from shardmill.project import Project

_DEFAULT_PORT = 4200
_DEFAULT_KEEP_DAYS = 90


def configure(parser: argparse.ArgumentParser) -> None:
    when = parser.add_mutually_exclusive_group().add_argument
    when("--cron", metavar="EXPR", help='when to refresh, such as "0 3 * * *"')
    when("--interval", metavar="TIME", help="how often to refresh, such as 15m, 6h or 1d")
    add = parser.add_argument
    add("--timezone", metavar="ZONE", help="the schedule's, such as Europe/Paris (default: UTC)")
    add(
        "--port",
        type=int,
        help=f"run a server on this port (default: the configured server, else {_DEFAULT_PORT})",
    )
    add("--name", help="the deployment's name in Prefect (default: from the project's folder)")
    add("--push-tag", action="store_true", help="push each new tag, as `refresh --push-tag` does")
    add("--remote-only", action="store_true", help="keep no copy of the data here")
    add(
        "--keep-runs",
        metavar="DAYS",
        help="how long Prefect keeps this project's runs, or `all` "
        f"(default: {_DEFAULT_KEEP_DAYS}, but all on a joined server)",
    )
    add("--webhook-env", metavar="VAR", help="the variable holding an address to tell of failures")


def run(args: argparse.Namespace) -> None:
    if args.port is not None and not 0 < args.port < 65536:
        raise Error(f"--port is {args.port}. Give a number from 1 to 65535.")
    if args.name is not None and not re.fullmatch(r"[\w.-]{1,100}", args.name):
        raise Error(f"--name: {args.name!r} will not do. Use letters, digits, '_', '-' and '.'.")
    project = Project.find()
    # A mistake should show now, and not at three in the morning.
    params = load_params(project)
    if args.remote_only:
        require_remote_only_allowed(params)
    port = args.port or (None if server_is_configured() else _DEFAULT_PORT)
    keep_runs = _retention(args.keep_runs, is_joined=port is None)

    # Tracebacks belong on the run's page. The service's log gets a line for each run.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from shardmill.flows.serving.deployment import Service
    from shardmill.flows.serving.schedule import make_schedule
    from shardmill.flows.serving.supervisor import deployment_name, serve
    from shardmill.flows.serving.webhook import Webhook

    service = Service(
        name=args.name or deployment_name(project, is_shared=port is None),
        project=str(project.root),
        schedule=make_schedule(args.cron, args.interval, args.timezone),
        push_tag=args.push_tag,
        remote_only=args.remote_only,
    )
    has_hook = args.webhook_env is not None
    webhook = Webhook.take_from_environment(args.webhook_env) if has_hook else None
    serve(service, port, webhook, keep_runs)


def _retention(days: str | None, *, is_joined: bool) -> timedelta | None:
    """How long runs are kept, or None for ever. A joined server's history is its owner's."""
    if days is None:
        return None if is_joined else timedelta(days=_DEFAULT_KEEP_DAYS)
    if days == "all":
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,4}", days):
        raise Error(f"--keep-runs is {days!r}. Give a number of days from 1 to 99999, or `all`.")
    return timedelta(days=int(days))
