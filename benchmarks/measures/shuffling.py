"""Raw files to shuffled shards: time and peak memory."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import projects, workloads
from benchmarks.contenders import shuffling
from benchmarks.contenders.stages import reshuffle
from benchmarks.harness import Bench, Contender
from benchmarks.projects import MEMORY
from benchmarks.tables import TIMES, figures
from benchmarks.workloads import Workload
from shardmill.project import STAGES

COLUMNS = TIMES | {"peak_mb": "Peak MB"}


def table(bench: Bench) -> Iterator[str]:
    peers = {
        "duckdb-parquet": shuffling.duckdb_to_parquet,
        "duckdb-arrow": shuffling.duckdb_to_arrow,
        "polars": shuffling.polars,
        "ray": shuffling.ray_data,
    }
    return _against_peers(bench, workloads.table(bench), peers)


def tokens(bench: Bench) -> Iterator[str]:
    peers = {
        "duckdb-arrow": shuffling.duckdb_to_arrow,
        "polars": shuffling.polars,
        "datasets": shuffling.hugging_face,
    }
    return _against_peers(bench, workloads.tokens(bench), peers)


def text(bench: Bench) -> Iterator[str]:
    workload = workloads.text(bench)
    with bench.scratch() as project:
        projects.write_params(project, projects.params(workload.raw))
        outcomes = bench.race(
            [
                _ours(project, workload.rows, stages=STAGES[:2]),
                _peer("datasets", shuffling.hugging_face, workload),
                _peer("datasets-one-process", shuffling.hugging_face_alone, workload),
            ]
        )
    yield f"{workload.size / 1e6:,.0f} MB of CSV: download, checksum and reshuffle."
    yield figures(outcomes, COLUMNS)


def _against_peers(bench: Bench, workload: Workload, peers: dict[str, Callable]) -> Iterator[str]:
    outcomes = bench.race(
        [
            _ours(projects.downloaded(bench, workload), workload.rows),
            Contender("unshuffled", shuffling.unshuffled, {"raw": workload.raw}, workload.rows),
            *(_peer(name, function, workload) for name, function in peers.items()),
        ]
    )
    yield f"{workload.rows[0]:,} rows, {workload.size / 1e6:,.0f} MB of Parquet."
    yield figures(outcomes, COLUMNS)


def _ours(project: Path, rows: list[int], stages: tuple[str, ...] = ()) -> Contender:
    job = {"project": project, "stages": stages}
    return Contender("shardmill", reshuffle, job, rows)


def _peer(name: str, function: Callable, workload: Workload) -> Contender:
    job = {"raw": workload.raw, "memory": MEMORY}
    return Contender(name, function, job, workload.rows, is_peer=True)
