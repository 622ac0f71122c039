"""What a change to the sources costs, in bytes and in time."""

import math
import shutil
from collections.abc import Callable, Iterator

from benchmarks import projects, workloads
from benchmarks.contenders import changing
from benchmarks.harness import Bench, CannotRun, Contender
from benchmarks.servers import prefect_server
from benchmarks.tables import Target, markdown, number, targets

_TABLE_ROWS = 12_000_000
_FILES, _GENERATIONS, _DAYS = 100, 20, 100
_SETTING = "with a running Prefect server and a folder as remote."


def refresh(bench: Bench) -> Iterator[str]:
    steps = _additions(bench, 1)
    yield f"`shardmill refresh` on the table, adding 1% of it, {_SETTING}"
    yield _table(steps)
    yield targets(
        Target("Bytes, nothing changed", _share(steps, "nothing changed"), "%", at_most=0),
        Target("Bytes, 1% added", _share(steps, "added"), "%", at_most=2),
        Target("Over an empty flow, no change", _over(steps, "nothing changed"), " s", at_most=1),
        Target("Over an empty flow, 1% added", _over(steps, "added"), " s", at_most=3),
    )


def refresh_scaling(bench: Bench) -> Iterator[str]:
    # The sources, and the downloads and shards both here and on the remote.
    if shutil.disk_usage(bench.work).free < (needed := 55e9 * bench.scale):
        raise CannotRun(f"it needs {needed / 1e9:.0f} GB free in {bench.work}")
    small, large = _additions(bench, 1), _additions(bench, 10)
    yield f"The same addition to the table and to ten times its rows, {_SETTING}"
    yield from map(_table, (small, large))
    times = large["added"]["seconds"] / small["added"]["seconds"]
    yield targets(Target("Time, 10 GB against 1 GB", times, "×", at_most=1.5))


def loose_files(bench: Bench) -> Iterator[str]:
    files = bench.scaled(100_000)
    steps = _refreshes(bench, changing.small_files, projects.params("raw"), files=files)
    yield f"`shardmill refresh` on {files:,} files of one line, adding 1% more, {_SETTING}"
    yield _table(steps)
    yield targets(Target("The first refresh", steps["first"]["seconds"], " s", at_most=180))


def append(bench: Bench) -> Iterator[str]:
    hundredth = workloads.text(bench, "csv", files=2, rows=45_000)
    params = projects.params("raw", sources={"train": [{"url": "raw", "grows": True}]})
    steps = _refreshes(bench, changing.appends, params, raw=hundredth.raw, rows=hundredth.rows)
    yield f"1% appended to a local CSV file of {hundredth.size / 1e4:,.0f} MB, {_SETTING}"
    yield _table(steps)
    yield targets(Target("Bytes, 1% appended", _share(steps, "appended"), "%", at_most=2))


def generations(bench: Bench) -> Iterator[str]:
    table = workloads.table(bench, "table-100-files", files=_FILES)
    capped = {"shuffle": {"generation_size": int(1.02 * table.size / _GENERATIONS)}}
    steps = _refreshes(bench, changing.corrections, projects.params("raw", **capped), raw=table.raw)
    yield f"The table as {_FILES} files in {_GENERATIONS} generations, {_SETTING}"
    yield _table(steps)
    yield targets(
        Target("Bytes, one file edited", _share(steps, "one edited"), "%", at_most=7),
        Target("Bytes, one file removed", _share(steps, "one removed"), "%", at_most=7),
    )

    dealt = projects.kept(bench, "generations", projects.params(table.raw, **capped))
    windows = [bench.scaled(window) for window in (768_000_000, 96_000_000, 12_000_000, 1_000_000)]
    job = {"classes": (10, _FILES), "files": _FILES, "windows": windows}
    found = [
        bench.run(Contender("shardmill", changing.class_mixing, job | {"project": project}))
        for project in (projects.built(bench, table), dealt)
    ]
    rows = [
        [
            str(classes),
            number(window / 1e6),
            *("{:.3f} ({:.3f})".format(*own[f"{classes} {window}"]) for own in found),
        ]
        for classes in job["classes"]
        for window in windows
    ]
    yield (
        "The files are sorted by class. The share of a batch of 1,024 rows that would have to be "
        "replaced to give each class the same share: the mean, and the worst batch of an epoch."
    )
    yield markdown(["Classes", "Window, MB", "One generation", f"{_GENERATIONS} generations"], rows)


def compaction(bench: Bench) -> Iterator[str]:
    job = {"params": projects.params("raw"), "days": _DAYS, "rows": bench.scaled(120_000)}
    days = bench.run(Contender("shardmill", changing.days, job))
    yield f"{_DAYS} refreshes that each add a file of {job['rows']:,} rows."
    yield markdown(
        ["Refreshes (n)", "Generations", "Shard bytes written, over those kept", "1 + log₃ n"],
        [
            [n, str(days[n]["generations"]), number(days[n]["times"]), number(_bound(n))]
            for n in ("3", "10", "30", "100")
        ],
    )
    last = days[str(_DAYS)]["times"] / _bound(str(_DAYS))
    yield targets(Target("Bytes written against n (1 + log₃ n)", last, "×", at_most=1))


def _bound(days: str) -> float:
    return 1 + math.log(int(days), 3)


def _additions(bench: Bench, times: int) -> dict:
    rows = bench.scaled(_TABLE_ROWS)
    job = {"rows": times * rows, "files": times * workloads.FILES, "added": rows // 100}
    return _refreshes(bench, changing.additions, projects.params("raw"), **job)


def _refreshes(bench: Bench, function: Callable, params: dict, **job: object) -> dict:
    with bench.scratch() as folder, prefect_server(folder, bench.work / "logs/prefect.log") as api:
        job |= {"params": params, "prefect": api, "repeats": bench.repeats}
        return bench.run(Contender("shardmill", function, job, limit_seconds=1800))


def _table(steps: dict) -> str:
    units = {"seconds": 1, "rewritten": 1e6, "pushed": 1e6}
    return markdown(
        ["Refresh", "Seconds", "MB of shards written", "MB pushed"],
        [
            [
                name,
                *(number(step[key] / unit) if key in step else "" for key, unit in units.items()),
            ]
            for name, step in steps.items()
        ],
    )


def _share(steps: dict, name: str) -> float:
    """The larger of those written and pushed, against the first refresh."""
    return 100 * max(steps[name][key] / steps["first"][key] for key in ("rewritten", "pushed"))


def _over(steps: dict, name: str) -> float:
    return steps[name]["seconds"] - steps["empty flow"]["seconds"]
