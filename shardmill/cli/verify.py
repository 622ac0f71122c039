"""`shardmill verify` hashes a revision's files, and repairs them."""

import argparse
import json
from contextlib import nullcontext
from dataclasses import asdict

from shardmill.base.sizes import format_size
from shardmill.maintenance.local_objects import DAMAGED
from shardmill.maintenance.verification import Problem, Verdict, Verifier
from shardmill.params.parser import load_params
from shardmill.params.sections import WITHHELD
from shardmill.project import Project
from shardmill.publishing.custody import Custody
from shardmill.publishing.turns import turn
from shardmill.revisions.resolve import open_repository

_PROBLEMS_SHOWN = 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("revs", metavar="REV", nargs="*", help="default: the latest build")
    parser.add_argument("--all", action="store_true", help="every tag and the latest build")
    parser.add_argument("--remote", action="store_true", help="check the DVC remote instead")
    parser.add_argument("--repair", action="store_true", help="mend from any good copy")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    project = Project.find()
    repository = open_repository(project.root)
    revs = [*args.revs, *repository.tagged_locks(), None] if args.all else args.revs or [None]
    with turn(project, "verify", whole_repository=True) if args.repair else nullcontext():
        if args.repair:
            offline = load_params(project).runtime.offline
            Custody(project, offline=offline).claim_tags(restored=[rev for rev in revs if rev])
        verifier = Verifier(repository, revs)
        verdict = (verifier.check_remote if args.remote else verifier.check_local)(args.repair)
    if args.json:
        print(json.dumps({"sound": verdict.is_sound, **asdict(verdict)}, indent=2))
    else:
        for problem in verdict.problems[:_PROBLEMS_SHOWN]:
            print(_describe(problem))
        if verdict.sources_withheld:
            print(f"The sources were not checked. {WITHHELD}")
        print(_summary(verdict, args))
    return 0 if verdict.is_sound else 1


def _describe(problem: Problem) -> str:
    name = problem.file if problem.file.isprintable() else repr(problem.file)
    outcome = ", repaired" if problem.repaired else ""
    return f"{name}: {problem.state}{outcome} (MD5 {problem.md5[:32]})"


def _summary(verdict: Verdict, args: argparse.Namespace) -> str:
    where = "on the remote" if args.remote else "on this machine"
    checked = f"Checked {verdict.files:,} files {where} ({format_size(verdict.bytes)})"
    left = sum(not problem.repaired for problem in verdict.problems)
    if not verdict.problems:
        return f"{checked}: all are sound."
    if not args.repair:
        return f"{checked}: {left:,} corrupt or missing. Add --repair to mend them."
    repaired = f"{checked}: {len(verdict.problems) - left:,} repaired"
    if not left:
        return f"{repaired}."
    if args.remote:
        return f"{repaired}, {left:,} with no good copy here. Repair from a clone that has them."
    return (
        f"{repaired}, {left:,} with no good copy. Any corrupt ones are now in {DAMAGED}. "
        "Run `dvc repro` (for an older revision, at its tag) to build the same bytes again."
    )
