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
PEER_LIMIT_SECONDS = 40
_NO_LIMIT = 10**12


def table(bench: Bench) -> Iterator[str]:
    return _against_peers(bench, workloads.table(bench))


def tokens(bench: Bench) -> Iterator[str]:
    return _against_peers(bench, workloads.tokens(bench))


def text(bench: Bench) -> Iterator[str]:
    for suffix in ("csv", "jsonl"):
        workload = workloads.text(bench, suffix)
        with bench.scratch() as project:
            projects.write_params(project, projects.params(workload.raw))
            outcomes = bench.race(
                [
                    _ours("shardmill", project, workload.rows, stages=STAGES[:2]),
                    _peer("datasets", shuffling.hugging_face, workload),
                    _peer("datasets-one-process", shuffling.hugging_face_alone, workload),
                ]
            )
        yield f"{workload.size / 1e6:,.0f} MB of {suffix}: download, checksum and reshuffle."
        yield figures(outcomes, COLUMNS)


def _against_peers(bench: Bench, workload: Workload) -> Iterator[str]:
    outcomes = bench.race(
        [
            _ours("shardmill", projects.downloaded(bench, workload), workload.rows),
            Contender("unshuffled", shuffling.unshuffled, {"raw": workload.raw}, workload.rows),
            _peer("duckdb-parquet", shuffling.duckdb_to_parquet, workload),
            _peer("duckdb-arrow", shuffling.duckdb_to_arrow, workload),
        ]
    )
    # These have no memory limit, so one run each places them well enough.
    outcomes |= bench.race(
        [
            _peer("duckdb-unlimited", shuffling.duckdb_to_arrow, workload, _NO_LIMIT),
            _peer("polars", shuffling.polars, workload),
            _peer("ray", shuffling.ray_data, workload),
            _peer("datasets", shuffling.hugging_face, workload),
        ],
        repeats=1,
    )
    yield f"{workload.rows[0]:,} rows, {workload.size / 1e6:,.0f} MB of Parquet."
    yield figures(outcomes, COLUMNS)


def _ours(name: str, project: Path, rows: list[int], stages: tuple[str, ...] = ()) -> Contender:
    job = {"project": project, "stages": stages}
    return Contender(name, reshuffle, job, rows)


def _peer(name: str, function: Callable, workload: Workload, memory: int = MEMORY) -> Contender:
    job = {"raw": workload.raw, "memory": memory}
    return Contender(name, function, job, workload.rows, True, PEER_LIMIT_SECONDS)
