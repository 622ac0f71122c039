"""What a change to the sources costs, in bytes and in time."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import projects, workloads
from benchmarks.contenders import changing
from benchmarks.harness import Bench, Contender
from benchmarks.servers import prefect_server
from benchmarks.tables import TIMES, steps

COLUMNS = TIMES | {"pushed": "MB pushed"}


def refresh(bench: Bench) -> Iterator[str]:
    rows = bench.scaled(12_000_000)
    job = {"rows": rows, "files": workloads.FILES, "added": rows // 100, "repeats": bench.repeats}
    yield "`shardmill refresh` on the table, with a folder as remote."
    yield refreshes(bench, Contender("shardmill", changing.additions, job), COLUMNS)


def refreshes(bench: Bench, contender: Contender, columns: dict[str, str]) -> str:
    """The table of a contender's refreshes, which report to a running Prefect server."""
    with bench.scratch() as folder, prefect_server(folder, bench.work / "logs/prefect.log") as api:
        job = contender.arguments | {"params": projects.params("raw"), "prefect": api}
        outcomes = bench.race([replace(contender, arguments=job)], repeats=1)
    return steps(outcomes, "Refresh", columns)
