"""`python -m benchmarks`: run benchmarks, and print the tables of docs/benchmarks.md."""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

from benchmarks.harness import Bench, CannotRun
from benchmarks.measures import (
    blocks,
    changes,
    corpus,
    large_data,
    loading,
    mixing,
    near_duplicates,
    planning,
    remote,
    sequences,
    shuffling,
    small_files,
    workers,
)

# In the order of the page.
BENCHMARKS = {
    "loaders": loading.loaders,
    "beyond-the-window": loading.beyond_the_window,
    "cut": blocks.cut,
    "waits": loading.waits,
    "planning": planning.planning,
    "s3": remote.s3,
    "s3-far": remote.s3_far,
    "jpeg": workers.jpeg,
    "padding": sequences.padding,
    "training": sequences.training,
    "mixing": mixing.generations,
    "download": remote.download,
    "shuffle-table": shuffling.table,
    "shuffle-tokens": shuffling.tokens,
    "text": shuffling.text,
    "corpus": corpus.blocks,
    "near-duplicates": near_duplicates.build,
    "refresh": changes.refresh,
    "loose-files": small_files.loose_files,
    "remote-only": large_data.remote_only,
    "cluster": large_data.cluster,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each contender (3)")
    add("--scale", type=float, default=1, metavar="F", help="multiplies the workloads' sizes (1)")
    add("--only", nargs="+", default=[], metavar="CONTENDER", help="as named, or their first word")
    add("--peers", type=Path, metavar="PYTHON", help="the Python of the peers' environment")
    add("--against", metavar="COMMIT", help="also run the chief contenders with that commit's code")
    work = Path(tempfile.gettempdir()) / f"shardmill-benchmarks-{os.getuid()}"
    add("--work", type=Path, default=work, metavar="DIR", help=f"workloads and results ({work})")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}. Choose from: {', '.join(BENCHMARKS)}.")
    if args.repeats < 1 or args.scale <= 0:
        parser.error("--repeats and --scale must be above zero.")
    if args.peers and not args.peers.is_file():
        parser.error(f"--peers: {args.peers} is not a Python program.")
    return args


def main() -> int:
    args = parse_arguments()
    # Contenders and servers have sessions of their own, and end only if this process unwinds.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    work = args.work.resolve() / f"scale-{args.scale:g}"
    # Not resolved: a virtual environment's Python is a link, and is known by the link's place.
    peers = args.peers and args.peers.absolute()
    bench = Bench(work, args.scale, args.repeats, tuple(args.only), peers, args.against)
    setting = (
        f"{len(os.sched_getaffinity(0))} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory, Python "
        f"{platform.python_version()}, scale {args.scale:g}."
    )
    results = work / "results" / time.strftime("%Y%m%d-%H%M%S.md")
    results.parent.mkdir(parents=True, exist_ok=True)

    def show(text: str) -> None:
        print(text, end="\n\n", flush=True)
        with results.open("a") as file:
            print(text, end="\n\n", file=file)

    show(setting)
    for name in args.names or BENCHMARKS:
        show(f"### `{name}`")
        started = time.monotonic()
        try:
            for text in BENCHMARKS[name](bench):
                show(text)
        except CannotRun as reason:
            show(f"Could not run: {reason}")
        except Exception as error:  # one broken benchmark must not cost the others their turn
            traceback.print_exc()
            bench.has_failed = True
            show(f"Failed: {error!r}")
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(f"Saved in {results}", file=sys.stderr)
    return int(bench.has_failed)


if __name__ == "__main__":
    sys.exit(main())
