"""What a change to the sources costs, in bytes and in time."""

from collections.abc import Callable, Iterator

from benchmarks import projects, workloads
from benchmarks.contenders import changing
from benchmarks.harness import Bench, Contender
from benchmarks.servers import prefect_server
from benchmarks.tables import TIMES, steps

COLUMNS = TIMES | {"pushed": "MB pushed"}


def refresh(bench: Bench) -> Iterator[str]:
    rows = bench.scaled(12_000_000)
    job = {"rows": rows, "files": workloads.FILES, "added": rows // 100}
    yield "`shardmill refresh` on the table, with a folder as remote."
    yield refreshes(bench, changing.additions, projects.params("raw"), **job)


def refreshes(
    bench: Bench, function: Callable, params: dict, columns: dict = COLUMNS, **job: object
) -> str:
    """The table of a contender's refreshes, which report to a running Prefect server."""
    with bench.scratch() as folder, prefect_server(folder, bench.work / "logs/prefect.log") as api:
        job |= {"params": params, "prefect": api, "repeats": bench.repeats}
        ours = Contender("shardmill", function, job, limit_seconds=1800, is_compared=True)
        return steps(bench.race([ours], repeats=1), "Refresh", columns)
