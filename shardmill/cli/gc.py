"""`shardmill gc` removes the files that no revision needs."""

import argparse
import json
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.wording import counted, first_few
from shardmill.formats.claim import Claim
from shardmill.maintenance.garbage import Garbage, find_garbage
from shardmill.params.parser import load_params
from shardmill.project import Project
from shardmill.publishing.custody import Custody
from shardmill.publishing.turns import turn
from shardmill.revisions.resolve import open_repository


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="remove it, instead of only showing it")
    parser.add_argument("--keep", type=int, metavar="N", help="keep only the newest N tags' data")
    parser.add_argument("--remote", action="store_true", help="clean the DVC remote as well")
    parser.add_argument(
        "--no-fetch", action="store_true", help="do not ask Git remotes for their tags"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if args.keep is not None and args.keep < 1:
        raise Error(f"--keep is {args.keep}, but the newest revision always stays. Give 1 or more.")
    project = Project.find()
    # Any stage of the repository may be storing files that no lock names yet.
    with turn(project, "gc", whole_repository=True) if args.yes else nullcontext():
        if args.yes:
            Custody(project, offline=load_params(project).runtime.offline).claim_tags()
        garbage = find_garbage(
            open_repository(project.root),
            keep=args.keep,
            fetch=not args.no_fetch,
            remote=args.remote,
        )
        facts = _facts(garbage, project, args.yes)
        if args.yes:
            garbage.remove()
    print(json.dumps(facts, indent=2) if args.json else "\n".join(_describe(facts)))


def _facts(garbage: Garbage, project: Project, removed: bool) -> dict[str, Any]:
    return {
        "removed": removed,
        "dropped_tags": garbage.dropped_tags,
        "dropped_records": sum(claim.kind == "record" for claim in garbage.cache.given_up),
        "cache": dict(sorted(garbage.cache.sizes.items())),
        "store": {str(p.relative_to(project.root)): size for p, size in garbage.in_store.items()},
        "remote": dict(sorted(garbage.remote.sizes.items())) if garbage.remote else {},
        "kept_for": sorted({_name(c, garbage) for sweep in garbage.sweeps for c in sweep.keepers}),
        "freed_bytes": garbage.freed_bytes(),
    }


def _name(claim: Claim, garbage: Garbage) -> str:
    what = claim.tag or {"push": "a push under way", "record": "a recorded build"}[claim.kind]
    if claim.clone == garbage.claimant.clone:
        return what
    return f"{what} of another {'copy' if garbage.claimant.shares_project(claim) else 'project'}"


def _describe(facts: dict[str, Any]) -> Iterator[str]:
    if facts["kept_for"]:
        yield f"Some files stay for: {first_few(facts['kept_for'])}."
    places = {"cache": "DVC's cache", "store": "the working store", "remote": "the remote"}
    if not any(facts[key] for key in places):
        yield "Nothing to remove."
        return
    yield "Removed:" if facts["removed"] else "Would remove:"
    for key, place in places.items():
        if sizes := facts[key]:
            yield f"  from {place}: {len(sizes):,} items, {format_size(sum(sizes.values()))}"
    if tags := facts["dropped_tags"]:
        names = ", ".join(tags) if len(tags) < 5 else f"{tags[0]} to {tags[-1]}"
        fate = "is lost" if facts["remote"] else "remains only where it has been pushed"
        yield f"Not kept: {names}. Data that only they use {fate}."
    if records := facts["dropped_records"]:
        yield f"Not kept: {counted(records, 'unpublished build')} that runs have recorded."
    freed = f"{format_size(facts['freed_bytes'])} on this machine"
    yield f"Freed {freed}." if facts["removed"] else f"Add --yes to free {freed}."
