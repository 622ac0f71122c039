"""Fuzz the project's own parsers: an Error or the right rows, within limits of time and memory."""

import argparse
import logging
import multiprocessing
import os
import resource
import shutil
import signal
import tempfile
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from shardmill.base.sizes import format_size, parse_size
from tests.environment import isolate

_CASE_SECONDS = 20
_MOST_FAILURES = 5
_SPAWN = multiprocessing.get_context("spawn")


def fuzz(name, args, folder, number, failures):
    """In a process of its own, which `number` outlives if a case ends it."""
    from tests.fuzz.fuzzers import run_case

    logging.disable()
    warnings.simplefilter("ignore")
    run_case(name, 0, folder)  # for the imports, which are outside the cap
    resource.setrlimit(
        resource.RLIMIT_DATA, (psutil.Process().memory_info().data + args.memory, -1)
    )
    verdicts, started = Counter(), time.process_time()
    while not verdicts or time.process_time() - started < args.seconds:
        signal.setitimer(signal.ITIMER_PROF, _CASE_SECONDS)
        try:
            verdicts[run_case(name, number.value, folder)] += 1
        except Exception:
            verdicts["FAILED"] += 1
            failures.value += 1
            kept = shutil.copytree(folder, f"{folder}-{number.value}")
            print(f"{name} {number.value} FAILED in {kept}\n{traceback.format_exc()}", flush=True)
            if failures.value == _MOST_FAILURES:
                break
        number.value += 1
    peak = format_size(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    print(f"{name}: {verdicts.total():,} cases ({counts}), peak memory {peak}", flush=True)


def count_failures(name, args, folder):
    folder.mkdir()
    number, failures = _SPAWN.RawValue("q", args.first), _SPAWN.RawValue("q", 0)
    process = _SPAWN.Process(target=fuzz, args=(name, args, folder, number, failures))
    process.start()
    process.join()
    if status := process.exitcode:
        fate = "took too long" if status == -signal.SIGPROF else f"ended with status {status}"
        print(f"{name} {number.value} FAILED in {folder}: it {fate}", flush=True)
    return failures.value + bool(status)


def main():
    from tests.fuzz.fuzzers import FUZZERS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FUZZERS))
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time, for each fuzzer")
    parser.add_argument("--memory", type=parse_size, default="500MB", help="beyond the imports")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    if unknown := set(args.names) - FUZZERS.keys():
        parser.error(f"there is no fuzzer named {unknown.pop()}")
    isolate(folder := Path(tempfile.mkdtemp(prefix="shardmill-fuzz-")))
    # Arrow's own allocator reserves gigabytes ahead, which the cap would count.
    os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system", XDG_CACHE_HOME=str(folder / "cache"))
    with ThreadPoolExecutor(args.jobs) as pool:
        failed = sum(pool.map(lambda n: count_failures(n, args, folder / n), args.names or FUZZERS))
    if not failed:
        shutil.rmtree(folder)
    print(f"{failed} failed")
    return failed > 0
