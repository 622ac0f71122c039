"""How many cores this process can really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

# Set by torchrun, Open MPI and Slurm, whose value may read "4(x2)".
_RANKS_ON_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


def usable_cores(root: Path = Path("/")) -> int:
    """This rank's share of the cores that affinity and container quotas allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min([allowed or 1, *map(math.ceil, _quotas(root))])
    return max(1, cores // _ranks_on_node())


def _ranks_on_node() -> int:
    for name in _RANKS_ON_NODE:
        count = os.environ.get(name, "").replace(",", "(").partition("(")[0]
        if count.isdecimal() and int(count) > 0:
            return int(count)
    return 1


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota of this process's control group and of each one above it."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                quota, _, period = _read(mount / level / "cpu.max").partition(" ")
            elif "cpu" in controllers.split(","):
                quota = _read(mount / controllers / level / "cpu.cfs_quota_us")
                period = _read(mount / controllers / level / "cpu.cfs_period_us")
            else:
                break
            if quota.isdecimal() and period.isdecimal() and int(period):
                yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
