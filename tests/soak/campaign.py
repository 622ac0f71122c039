"""A seeded campaign of faults. Each disturbs one command, and checks what is left and a rerun."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.clocks import family_cpu
from tests.environment import isolate
from tests.soak import accidents, injected, scenes, writers
from tests.soak.network import s3_behind_proxy

_BATCH = 30  # faults that one job runs in a scene, which it must first prepare


class Kind(NamedTuple):
    """`points` is the scene's count of places to strike at, or None for a random one."""

    name: str
    scene: type
    fault: Callable
    points: str | None
    share: int


def _kind(scene, points, share, fault, *arguments):
    words = [*map(str, arguments), fault.__name__.replace("_", " ")]
    return Kind(
        f"{scene.__name__}: {' '.join(words)}", scene, partial(fault, *arguments), points, share
    )


def _at_changes(scene, share):
    shares = {"kill": 3, "torn write": 1, "full disk": 1, "error": 1, "interrupt": 1}
    return [_kind(scene, "changes", share * n, injected.at_change, a) for a, n in shares.items()]


def _at_requests(scene, share):
    troubles = ("kill", 500, "drop", "lost", "cut", "stall", "outage")
    return [_kind(scene, "requests", share, injected.at_request, trouble) for trouble in troubles]


def _of_writer(scene, share):
    shares = {"kill": 4, "torn write": 1, "empty write": 1, "full disk": 1, "interrupt": 1}
    return [_kind(scene, "changes", share * n, writers.and_next, a) for a, n in shares.items()]


KINDS = [
    *_at_changes(scenes.Local, 6),
    *_at_requests(scenes.Local, 1),
    _kind(scenes.Local, "changes", 6, injected.changing_source),
    _kind(scenes.Local, "changes", 3, injected.two_refreshes),
    _kind(scenes.Local, None, 8, accidents.flipped_file),
    *_at_changes(scenes.Team, 4),
    _kind(scenes.Team, "changes", 8, injected.two_clones),
    *_at_changes(scenes.Growing, 3),
    *_at_requests(scenes.Growing, 1),
    *_at_changes(scenes.Mapped, 2),
    _kind(scenes.Mapped, None, 2, accidents.flipped_step_cache),
    *_at_changes(scenes.Packed, 2),
    _kind(scenes.Packed, "changes", 2, injected.changing_source),
    _kind(scenes.Packed, None, 3, accidents.flipped_file),
    *_at_changes(scenes.PackedRemoteOnly, 1),
    *_at_changes(scenes.Derived, 1),
    *_at_requests(scenes.Derived, 1),
    *_at_changes(scenes.RemoteOnly, 2),
    *_at_requests(scenes.RemoteOnly, 2),
    *_at_requests(scenes.Pushed, 1),
    _kind(scenes.Pushed, None, 1, accidents.flipped_streaming_cache),
    _kind(scenes.Large, None, 10, accidents.kill),
    _kind(scenes.Large, None, 3, accidents.full_disk),
    _kind(scenes.Large, None, 2, accidents.flipped_spill),
    _kind(scenes.Large, None, 1, accidents.vanishing_prefect),
    *_at_requests(scenes.Cluster, 1),
    _kind(scenes.Cluster, "requests", 3, injected.at_request, "dead worker"),
    *_of_writer(writers.FirstBuild, 1),
    *_of_writer(writers.Build, 2),
    *_of_writer(writers.Repro, 2),
    *_of_writer(writers.Gc, 1),
    _kind(writers.Refreshed, "changes", 4, writers.and_next, "kill"),
    *(_kind(scene, "changes", 4, writers.two_writers) for scene in writers.SCENES),
]


def plan(kinds, faults):
    """Each fault's kind, and how many of that kind came before. One of each kind comes first."""
    turns = [(turn / kind.share, kind, turn) for kind in kinds for turn in range(faults)]
    return [(kind, turn) for _, kind, turn in sorted(turns, key=lambda item: item[0])[:faults]]


def run_fault(kind, turn, scene, folder, seed):
    """A kind takes its points in a shuffled order, and each of them before any comes again."""
    if kind.points is None:
        return kind.fault(scene, folder, Random(f"{seed}:{kind.name}:{turn}"))
    Random(f"{seed}:{kind.name}").shuffle(points := list(range(getattr(scene, kind.points))))
    return kind.fault(scene, folder, points[turn % len(points)])


def batches_by_scene(faults):
    """The scenes that were listed last come first, so that the quickest are left for the end."""
    for scene in reversed(dict.fromkeys(kind.scene for kind in KINDS)):
        own = [(number, (kind, turn)) for number, (kind, turn) in faults if kind.scene is scene]
        yield scene, [own[first : first + _BATCH] for first in range(0, len(own), _BATCH)]


def claimed(batches, claims):
    """The faults of each batch that no other job has begun."""
    for batch in batches:
        try:
            (claims / str(batch[0][0])).mkdir()
        except FileExistsError:
            continue
        yield from batch


def has_passed(number, kind, turn, scene_of, folder, args):
    """Runs one fault, and prints its outcome."""
    own, started = folder / f"fault-{number}", family_cpu()
    try:
        scene, started = scene_of(), family_cpu()
        outcome, detail = "passed", run_fault(kind, turn, scene, own, args.seed)
        shutil.rmtree(own)
    except Exception:
        alone = f"--only {shlex.quote(args.only)} --seed {args.seed} --first {number} --faults 1"
        outcome, detail = "FAILED", f"see {own}, or repeat with {alone}\n{traceback.format_exc()}"
    seconds = family_cpu() - started
    print(f"{number} {outcome} in {seconds:.1f} s of CPU. {kind.name}: {detail}", flush=True)
    return outcome == "passed"


def run_job(faults, args):
    """Returns the number that failed."""
    isolate(folder := Path(tempfile.mkdtemp(prefix="shardmill-soak-")))
    os.environ.update(XDG_CACHE_HOME=str(folder / "cache"), SHARDMILL_RETRY_SECONDS="8")
    os.environ["PREFECT_CLIENT_MAX_RETRIES"] = "2"  # the command sets it before it imports Prefect
    outcomes = Counter()
    with s3_behind_proxy() as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        for scene, batches in batches_by_scene(faults):
            with ExitStack() as stack:  # a scene's servers take CPU even while they are idle
                scene_of = cache(partial(scene, folder, proxy, stack))
                for number, (kind, turn) in claimed(batches, args.claims):
                    outcomes[has_passed(number, kind, turn, scene_of, folder, args)] += 1
        passed, failed = outcomes[True], outcomes[False]
        print(f"{passed} passed, {failed} failed, in {family_cpu():.0f} s of CPU", flush=True)
    if not failed:
        shutil.rmtree(folder)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first fault")
    parser.add_argument("--only", default="", help="a pattern for the kinds, as in 'Team.*kill'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() + 2)  # faults often wait
    parser.add_argument("--claims", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not (kinds := [kind for kind in KINDS if re.search(args.only, kind.name)]):
        parser.error(f"--only matches none of: {'; '.join(kind.name for kind in KINDS)}")
    faults = list(enumerate(plan(kinds, args.first + args.faults)))[args.first :]
    if args.claims:
        return run_job(faults, args) > 0
    with tempfile.TemporaryDirectory() as claims:
        command = [sys.executable, "-m", __package__, *sys.argv[1:], "--claims", claims]
        jobs = [subprocess.Popen(command) for _ in range(min(args.jobs, len(faults)))]
        has_failed = sum(job.wait() != 0 for job in jobs) > 0
    print("Not all passed: see above." if has_failed else f"All {len(faults):,} passed.")
    return has_failed
