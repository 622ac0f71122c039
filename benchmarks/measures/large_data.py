"""Data that no one machine holds: `refresh --remote-only`, and a cluster."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import projects, tally, workloads
from benchmarks.contenders import remote_only as contenders
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.servers import counting_relay, dask_cluster, prefect_server
from benchmarks.tables import TIMES, markdown, number, steps
from benchmarks.workloads import Workload
from tests.seaweed import s3_client, seaweed

BUCKET = "benchmark"
_COLUMNS = {"label": {"type": "label"}}
_WORKERS = 2  # those of `dask_cluster`
_WARM_UP_ROWS = 120_000  # 10 MB, which is four scatter jobs
_MEGABYTES = {"received": "MB fetched", "sent": "MB pushed", "disk": "Most MB on disk"}
_COSTS = {
    "MB": "MB of sources",
    "seconds": "Seconds a GB",
    "workers": "Workers' CPU seconds a GB",
    "working": "The same, less what they use when idle",
    "driver": "Driver's CPU seconds a GB",
    "scheduler": "Scheduler's CPU seconds a GB, with its idle time",
    "received": "Bytes that workers receive",
    "sent": "Bytes that workers send",
    "through": "Bytes through the driver",
    "start": "A new worker's CPU seconds in a first build of 10 MB",
    "idle": "Cores that an idle worker uses",
}
_ESTIMATE_GB, _NODES, _CORES, _LINK_GB_A_SECOND = 10_000, 40, 16, 1.25


@dataclass(frozen=True)
class _Servers:
    bench: Bench
    folder: Path
    endpoint: str
    prefect: str

    def upload(self, raw: Path, prefix: str) -> int:
        client, paths = s3_client(self.endpoint), sorted(raw.iterdir())
        for path in paths:
            client.upload_file(str(path), BUCKET, f"{prefix}/{path.name}")
        return sum(path.stat().st_size for path in paths)

    def run(
        self, function: Any, expected: Any = None, commit: str | None = None, **job: Any
    ) -> dict:
        job = {"endpoint": self.endpoint, "prefect": self.prefect, **job}
        return self.bench.run(Contender("shardmill", function, job, expected, commit=commit))

    def origin(self, **sections: Any) -> Path:
        params = projects.params(f"s3://{BUCKET}/source", columns=_COLUMNS, **sections)
        origin = self.folder / "origin.git"
        self.run(contenders.make_origin, params=params, remote=f"s3://{BUCKET}/dvc", origin=origin)
        return origin

    def refresh(self, origin: Path, disk: int, rows: tally.Tally) -> dict:
        with counting_relay(self.endpoint) as (relay, traffic):
            found = self.run(contenders.in_a_fresh_clone, endpoint=relay, origin=origin, disk=disk)
        self.run(contenders.stored_rows, rows, origin=origin)
        found |= traffic.take()
        return found | {size: found[size] / 1e6 for size in _MEGABYTES}


@contextmanager
def _servers(bench: Bench) -> Iterator[_Servers]:
    if not shutil.which("weed"):
        raise CannotRun("it needs SeaweedFS's `weed` on PATH")
    with (
        bench.scratch() as folder,
        seaweed(folder / "s3") as endpoint,
        prefect_server(folder, bench.work / "logs/prefect.log") as prefect,
    ):
        s3_client(endpoint).create_bucket(Bucket=BUCKET)
        yield _Servers(bench, folder, endpoint, prefect)


def remote_only(bench: Bench) -> Iterator[str]:
    table = workloads.table(bench)
    with _servers(bench) as servers:
        size, origin = servers.upload(table.raw, "source"), servers.origin()
        disk, new = 4 * size + 10**8, servers.folder / "new"
        found = {name: servers.refresh(origin, disk, table.rows) for name in ("first", "unchanged")}
        added = workloads.write_parts(new, workloads.table_part, table.rows[0] // 100, 1, files=1)
        servers.upload(new, "source/new")
        found["1% added"] = servers.refresh(origin, disk, tally.combine([table.rows, added]))
    yield f"Each refresh in a fresh clone with empty caches; {size / 1e6:,.0f} MB of Parquet on S3."
    yield steps({"shardmill": Outcome([found])}, "Refresh", TIMES | _MEGABYTES)


def cluster(bench: Bench) -> Iterator[str]:
    table = workloads.table(bench)
    with _servers(bench) as servers:
        sizes = _upload_sources(servers, table)
        commits = dict.fromkeys([None, bench.against])
        runs = [_on_a_cluster(servers, table, sizes, commit) for commit in commits]
    if any(run["shards"] != runs[0]["shards"] for run in runs):
        bench.has_failed = True
        raise CannotRun(f"{bench.against} made other shards")
    costs = {run["label"]: run for run in runs}
    yield (
        "The table under `refresh --remote-only`, from S3 to S3, on Dask with two workers. A GB's "
        "costs are what it adds to a build of a few rows. Bytes are multiples of the sources' size."
    )
    rows = [
        [title, *(number(cost[key]) for cost in costs.values())] for key, title in _COSTS.items()
    ]
    yield markdown(["", *costs], rows)
    yield (
        f"Minutes for {_ESTIMATE_GB:,} GB on {_NODES} nodes, each with {_CORES} cores and "
        f"{8 * _LINK_GB_A_SECOND:g} Gbit/s. The parts overlap, so the largest is the estimate."
    )
    minutes = [_minutes_at_scale(cost) for cost in costs.values()]
    rows = [[part, *(number(own[part]) for own in minutes)] for part in minutes[0]]
    yield markdown(["", *costs], rows)


def _minutes_at_scale(cost: dict) -> dict[str, float]:
    """The arithmetic of docs/cluster.md."""
    seconds_a_gb = {
        "Workers' cores": cost["working"] / (_NODES * _CORES),
        "Workers' links": max(cost["received"], cost["sent"]) / (_NODES * _LINK_GB_A_SECOND),
        "Driver's core": cost["driver"],
    }
    return {part: seconds * _ESTIMATE_GB / 60 for part, seconds in seconds_a_gb.items()}


def _upload_sources(servers: _Servers, workload: Workload) -> dict[str, int]:
    """Upload the sources of three builds, and give their sizes in the order of building.

    The first has enough jobs for both workers to pay for their imports.
    """
    sizes, part = {}, workloads.table_part
    for source, rows, files in ("warm-up", _WARM_UP_ROWS, 4), ("few", 1000, 1):
        workloads.write_parts(raw := servers.folder / source, part, rows, 1, files=files)
        sizes[source] = servers.upload(raw, source)
    return sizes | {"whole": servers.upload(workload.raw, "whole")}


def _on_a_cluster(
    servers: _Servers, workload: Workload, sizes: dict[str, int], commit: str | None
) -> dict:
    bench, label = servers.bench, f"shardmill-{commit}" if commit else "shardmill"
    folder, logs, code = servers.folder / label, bench.work / "logs", bench.code_at(commit)
    with (
        counting_relay(servers.endpoint) as (for_workers, of_workers),
        dask_cluster(folder, logs, for_workers, code) as (scheduler, pids),
        counting_relay(servers.endpoint) as (for_driver, with_s3),
        counting_relay(scheduler) as (address, with_dask),
    ):
        runtime = {
            "memory": 10**9,
            "workers": _WORKERS,
            "cluster": {"address": address, "exchange": f"s3://{BUCKET}/exchange"},
        }
        sections = {"columns": _COLUMNS, "runtime": runtime}
        builds = [
            {
                "project": folder / f"project-{source}",
                "params": projects.params(f"s3://{BUCKET}/{source}", **sections),
                "remote": f"s3://{BUCKET}/dvc-{label}",
            }
            for source in sizes
        ]
        found = servers.run(
            contenders.drive_a_cluster, commit=commit, endpoint=for_driver, builds=builds, pids=pids
        )
    stored = servers.run(contenders.stored_rows, workload.rows, origin=builds[-1]["project"])
    warm_up, few, whole = found["builds"]
    through = sum([*with_s3.take().values(), *with_dask.take().values()])
    traffic = of_workers.take() | {"through": through}
    a_gb = {key: (whole[key] - few[key]) / (sizes["whole"] / 1e9) for key in whole}
    return {
        "label": label,
        "shards": stored["shards"],
        "MB": sizes["whole"] / 1e6,
        "start": warm_up["workers"] / _WORKERS,
        "idle": found["idle"],
        "working": a_gb["workers"] - _WORKERS * found["idle"] * a_gb["seconds"],
        **a_gb,
        **{key: count / sum(sizes.values()) for key, count in traffic.items()},
    }
