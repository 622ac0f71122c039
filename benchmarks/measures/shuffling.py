"""Raw files to shuffled shards: time and peak memory."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import projects, workloads
from benchmarks.contenders import shuffling
from benchmarks.contenders.stages import reshuffle
from benchmarks.harness import Bench, CannotRun, Contender, Outcomes
from benchmarks.projects import MEMORY
from benchmarks.tables import Target, figures, median, pick, ratio, targets
from benchmarks.workloads import Workload
from shardmill.project import DOWNLOADS, STAGES

COLUMNS = {"seconds": "Seconds", "peak_mb": "Peak MB"}
PEER_LIMIT_SECONDS = 60
_NO_LIMIT = 10**12


def table(bench: Bench) -> Iterator[str]:
    return _against_peers(bench, workloads.table(bench))


def tokens(bench: Bench) -> Iterator[str]:
    return _against_peers(bench, workloads.tokens(bench))


def big_file(bench: Bench) -> Iterator[str]:
    workload = workloads.one_big_file(bench)
    project = projects.downloaded(bench, workload)
    outcomes = bench.race([_ours("shardmill", project, workload.rows)], repeats=1)
    yield f"One Parquet file of {workload.size / 1e6:,.0f} MB; a budget of 512 MB."
    yield figures(outcomes, COLUMNS)
    yield targets(_memory_target(outcomes))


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
        yield figures(outcomes, COLUMNS, relative="seconds")
        faster = pick(min, outcomes, ["datasets", "datasets-one-process"], "seconds")
        speed = ratio(faster, median(outcomes, "shardmill", "seconds"))
        yield targets(
            Target(f"Speed against the faster datasets, {suffix}", speed, "×", at_least=2)
        )


def dedup(bench: Bench) -> Iterator[str]:
    cases = {"shardmill": {}, "shardmill-dedup": {"dedup": True, "holdout": {"fraction": 0.1}}}
    csv = workloads.text(bench, "csv", files=4, rows=2_000_000)
    for workload in (workloads.table(bench), workloads.tokens(bench), csv):
        with bench.scratch() as folder:
            for name, rows in cases.items():
                (folder / name).mkdir()
                projects.write_params(folder / name, projects.params(workload.raw, rows=rows))
            outcomes = bench.race([_ours(n, folder / n, workload.rows, STAGES[:2]) for n in cases])
        times = ratio(*(median(outcomes, name, "seconds") for name in reversed(cases)))
        yield f"{workload.folder.name}: download, checksum and reshuffle, with no duplicate."
        yield figures(outcomes, COLUMNS)
        yield targets(Target("Time with dedup and a holdout", times, "×", at_most=1.5))


def scaling(bench: Bench) -> Iterator[str]:
    small = workloads.table(bench)
    small_project = projects.downloaded(bench, small)
    # At the peak there are downloads, spills and shards.
    if shutil.disk_usage(bench.work).free < (needed := 35 * small.size):
        raise CannotRun(f"it needs {needed / 1e9:.0f} GB free in {bench.work}")
    outcomes = bench.race(
        [
            _ours("shardmill-1gb", small_project, small.rows, open_files=256),
            _copying("copy-twice-1gb", small_project),
        ]
    )
    with bench.scratch() as project:
        raw, files = project / "raw", 10 * workloads.FILES
        rows = workloads.write_parts(raw, workloads.table_part, 10 * small.rows[0], files=files)
        projects.build(bench, project, projects.params(raw), STAGES[:2])
        shutil.rmtree(raw)
        os.sync()
        outcomes |= bench.race([_ours("shardmill-10gb", project, rows, open_files=256)])
        os.sync()
        outcomes |= bench.race([_copying("copy-twice-10gb", project)])

    def growth(figure: str) -> float | None:
        return ratio(*(median(outcomes, f"shardmill-{size}", figure) for size in ("10gb", "1gb")))

    yield "The reshuffle stage on the table, with a budget of 512 MB and `ulimit -n 256`."
    yield figures(outcomes, COLUMNS)
    yield targets(
        Target("Time, 10 GB against 1 GB", growth("seconds"), "×", at_most=12),
        Target("Peak memory, 10 GB against 1 GB", growth("peak_mb"), "×", at_most=1.1),
    )


def _against_peers(bench: Bench, workload: Workload) -> Iterator[str]:
    outcomes = bench.race(
        [
            _ours("shardmill", projects.downloaded(bench, workload), workload.rows),
            Contender("floor", shuffling.unshuffled, {"raw": workload.raw}, workload.rows),
            _peer("duckdb-parquet", shuffling.duckdb_to_parquet, workload),
            _peer("duckdb-arrow", shuffling.duckdb_to_arrow, workload),
        ]
    )
    # These have no memory limit and no target, so one run each places them well enough.
    outcomes |= bench.race(
        [
            _peer("duckdb-unlimited", shuffling.duckdb_to_arrow, workload, _NO_LIMIT),
            _peer("polars", shuffling.polars, workload),
            _peer("ray", shuffling.ray_data, workload),
            _peer("datasets", shuffling.hugging_face, workload),
        ],
        repeats=1,
    )
    ours, floor = (median(outcomes, name, "seconds") for name in ("shardmill", "floor"))
    finished = [n for n in ("duckdb-parquet", "duckdb-arrow") if median(outcomes, n, "seconds")]
    duckdb = pick(min, outcomes, finished, "seconds") if finished else None
    yield f"{workload.rows[0]:,} rows, {workload.size / 1e6:,.0f} MB of Parquet."
    yield figures(outcomes, COLUMNS, relative="seconds")
    yield targets(
        Target("Speed against the faster DuckDB at 512 MB", ratio(duckdb, ours), "×", at_least=2),
        Target("Time against the floor", ratio(ours, floor), "×", at_most=1.5),
        _memory_target(outcomes),
    )


def _ours(
    name: str, project: Path, rows: list[int], stages: tuple[str, ...] = (), open_files: int = 0
) -> Contender:
    job = {"project": project, "stages": stages, "open_files": open_files}
    return Contender(name, reshuffle, job, rows)


def _copying(name: str, project: Path) -> Contender:
    return Contender(name, shuffling.copy_twice, {"raw": project / DOWNLOADS})


def _peer(name: str, function: Callable, workload: Workload, memory: int = MEMORY) -> Contender:
    job = {"raw": workload.raw, "memory": memory}
    return Contender(name, function, job, workload.rows, True, PEER_LIMIT_SECONDS)


def _memory_target(outcomes: Outcomes) -> Target:
    peaks = outcomes["shardmill"].values("peak_mb") if "shardmill" in outcomes else []
    return Target("Peak memory", max(peaks, default=None), " MB", at_most=MEMORY / 1e6 + 300)
