"""Data that no one machine holds: `refresh --remote-only`, and a cluster."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import projects, tally, workloads
from benchmarks.contenders import remote_only as contenders
from benchmarks.harness import Bench, CannotRun, Contender
from benchmarks.servers import counting_relay, dask_cluster, prefect_server
from benchmarks.tables import TIMES, markdown, number
from benchmarks.workloads import Workload
from tests.seaweed import s3_client, seaweed

BUCKET = "benchmark"
_COLUMNS = {"label": {"type": "label"}}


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

    def run(self, function: Any, expected: Any = None, **job: Any) -> dict:
        job = {"endpoint": self.endpoint, "prefect": self.prefect, **job}
        return self.bench.run(Contender("shardmill", function, job, expected))

    def origin(self, **sections: Any) -> Path:
        params = projects.params(f"s3://{BUCKET}/source", columns=_COLUMNS, **sections)
        origin = self.folder / "origin.git"
        self.run(contenders.make_origin, params=params, remote=f"s3://{BUCKET}/dvc", origin=origin)
        return origin

    def refresh(self, origin: Path, disk: int, rows: tally.Tally) -> dict:
        with counting_relay(self.endpoint) as (relay, traffic):
            found = self.run(contenders.in_a_fresh_clone, endpoint=relay, origin=origin, disk=disk)
        self.run(contenders.stored_rows, rows, origin=origin)
        return found | traffic.take()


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
        steps = {name: servers.refresh(origin, disk, table.rows) for name in ("first", "unchanged")}
        added = workloads.write_parts(new, workloads.table_part, table.rows[0] // 100, 1, files=1)
        servers.upload(new, "source/new")
        steps["1% added"] = servers.refresh(origin, disk, tally.combine([table.rows, added]))
    yield f"Each refresh in a fresh clone with empty caches; {size / 1e6:,.0f} MB of Parquet on S3."
    yield _refreshes(steps)


def _refreshes(steps: dict[str, dict]) -> str:
    sizes = {"received": "MB fetched", "sent": "MB pushed", "disk": "Most MB on disk"}
    return markdown(
        ["Refresh", *TIMES.values(), *sizes.values()],
        [
            [
                name,
                *(number(step[key]) for key in TIMES),
                *(number(step[key] / 1e6) for key in sizes),
            ]
            for name, step in steps.items()
        ],
    )


def cluster(bench: Bench) -> Iterator[str]:
    names = [name for name in ("table", "tokens") if bench.wants(name)] or ["table"]
    with _servers(bench) as servers:
        costs = {n: _on_a_cluster(servers, n, getattr(workloads, n)(bench)) for n in names}
    yield (
        "`refresh --remote-only` from S3 to S3, on a Dask scheduler with two workers. CPU is what "
        "a GB of sources adds to a build of a few rows. Bytes are multiples of the sources' size."
    )
    columns = {
        "MB": "MB of sources",
        "seconds": "Seconds a GB",
        **{part: f"CPU s/GB, {part}" for part in ("driver", "scheduler", "workers")},
        "received": "Workers receive",
        "sent": "Workers send",
        "through": "Driver, both ways",
    }
    rows = [[name, *(number(cost[key]) for key in columns)] for name, cost in costs.items()]
    yield markdown(["Workload", *columns.values()], rows)


def _on_a_cluster(servers: _Servers, name: str, workload: Workload) -> dict[str, float]:
    folder, size = servers.folder / name, servers.upload(workload.raw, f"{name}/whole")
    workloads.write_parts(folder / "few", getattr(workloads, f"{name}_part"), 1000, files=1)
    servers.upload(folder / "few", f"{name}/few")
    with (
        counting_relay(servers.endpoint) as (for_workers, of_workers),
        dask_cluster(folder, servers.bench.work / "logs", for_workers) as (scheduler, pids),
        counting_relay(servers.endpoint) as (for_driver, with_s3),
        counting_relay(scheduler) as (address, with_dask),
    ):
        runtime = {
            "memory": 10**9,
            "workers": 2,
            "cluster": {"address": address, "exchange": f"s3://{BUCKET}/exchange"},
        }
        sections = {"columns": _COLUMNS, "runtime": runtime}
        builds = [
            {
                "project": folder / str(turn),
                "params": projects.params(f"s3://{BUCKET}/{name}/{source}", **sections),
                "remote": f"s3://{BUCKET}/dvc-{name}-{turn}",
            }
            for turn, source in enumerate(["few", "few", "whole"])
        ]
        found = servers.run(
            contenders.drive_a_cluster, endpoint=for_driver, builds=builds, pids=pids
        )
    servers.run(contenders.stored_rows, workload.rows, origin=builds[-1]["project"])
    _, few, whole = found["builds"]
    through = sum([*with_s3.take().values(), *with_dask.take().values()])
    return {
        "MB": size / 1e6,
        **{key: (whole[key] - few[key]) / (size / 1e9) for key in whole},
        **{key: count / size for key, count in (of_workers.take() | {"through": through}).items()},
    }
