"""A seeded campaign of faults: python -m tests.soak [--faults N] [--seed S] [--first K]."""

import argparse
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from random import Random

from tests.environment import isolate
from tests.soak.faults import FAULTS
from tests.soak.network import s3_behind_proxy
from tests.soak.scene import Scene


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first fault")
    args = parser.parse_args()
    # One of each kind comes first, so that a short campaign has them all.
    kinds = [*FAULTS, *(kind for kind, share in FAULTS.items() for _ in range(share - 1))]
    folder, failed = Path(tempfile.mkdtemp(prefix="shardmill-soak-")), 0
    isolate(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    with s3_behind_proxy() as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy.url
        scene = Scene(folder, proxy)
        for number in range(args.first, args.first + args.faults):
            fault, own = kinds[number % len(kinds)], folder / f"fault-{number}"
            try:
                detail = fault(scene, own, Random(f"{args.seed}:{number}"))
                print(f"{number} ok {fault.__name__}: {detail}", flush=True)
                shutil.rmtree(own)
            except Exception:
                failed += 1
                print(
                    f"{number} FAILED {fault.__name__} in {own}\n{traceback.format_exc()}",
                    flush=True,
                )
    if not failed:
        shutil.rmtree(folder)
    print(f"{args.faults - failed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
