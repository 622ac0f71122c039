"""How well a batch mixes rows that arrived sorted."""

from collections.abc import Iterator

from benchmarks import projects, workloads
from benchmarks.contenders.loading import class_mixing
from benchmarks.harness import Bench, Contender
from benchmarks.tables import markdown, number

_FILES, _GENERATIONS = 100, 20


def generations(bench: Bench) -> Iterator[str]:
    table = workloads.table(bench, "table-100-files", rows=3_000_000, files=_FILES)
    capped = {"generation_size": int(1.02 * table.size / _GENERATIONS)}
    whole = projects.built(bench, table)
    dealt = projects.kept(bench, "generations", projects.params(table.raw, shuffle=capped))
    windows = [bench.scaled(window) for window in (192_000_000, 24_000_000)]
    job = {"classes": (10, _FILES), "files": _FILES, "windows": windows}
    found = [
        bench.run(Contender("shardmill", class_mixing, job | {"project": project}))
        for project in (whole, dealt)
    ]
    rows = []
    for classes in job["classes"]:
        for window in windows:
            shares = ["{:.1%} ({:.0%})".format(*own[f"{classes} {window}"]) for own in found]
            rows.append([str(classes), number(window / 1e6), *shares])
    yield (
        f"{table.size / 1e6:,.0f} MB of the table in {_FILES} files that are sorted by class. The "
        "figure is the share of a batch of 1,024 rows that would have to be replaced to give every "
        "class the same share: the mean, and in brackets the worst batch of an epoch."
    )
    yield markdown(["Classes", "Window, MB", "One generation", f"{_GENERATIONS} generations"], rows)
