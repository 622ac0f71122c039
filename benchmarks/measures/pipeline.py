"""The whole pipeline under DVC."""

from collections.abc import Iterator

import pyarrow as pa

from benchmarks import projects, tally, workloads
from benchmarks.contenders import commands
from benchmarks.harness import Bench, Contender
from benchmarks.tables import Target, figures, median, ratio, targets
from shardmill.project import STAGES

COLUMNS = {
    "seconds": "Seconds",
    **{stage: stage for stage in STAGES},
    "dvc": "DVC itself",
    "again": "Again, unchanged",
}


def repro_small(bench: Bench) -> Iterator[str]:
    params = projects.banking77_params("bytes")
    job = {"params": params}
    outcomes = bench.race([Contender("shardmill", commands.repro, job, _banking77_tally())])
    yield "`dvc repro` on banking77 with no Prefect server. A stage's time includes its imports."
    yield figures(outcomes, COLUMNS)
    yield targets(
        Target("First build", median(outcomes, "shardmill", "seconds"), " s", at_most=10),
        Target("Nothing changed", median(outcomes, "shardmill", "again"), " s", at_most=2),
    )


def repro_large(bench: Bench) -> Iterator[str]:
    table = workloads.table(bench)
    outcomes = bench.race(
        [
            Contender(
                "shardmill", commands.repro, {"params": projects.params(table.raw)}, table.rows
            ),
            Contender("floor-and-md5", commands.floor_and_md5, {"raw": table.raw}, table.rows),
        ]
    )
    times = ratio(*(median(outcomes, name, "seconds") for name in ("shardmill", "floor-and-md5")))
    yield f"`dvc repro` on {table.size / 1e6:,.0f} MB of Parquet."
    yield figures(outcomes, COLUMNS | {"rewrite": "Rewrite", "md5": "MD5"})
    yield targets(Target("Time against the floor and one MD5 pass", times, "×", at_most=2))


def _banking77_tally() -> list[int]:
    """What the shards must hold: each text's UTF-8 bytes, and its class's number."""
    rows = [row for split in ("train", "test") for row in workloads.banking77_rows(split)]
    classes = sorted({row["category"] for row in rows})
    text = [list(row["text"].encode()) for row in rows]
    category = [classes.index(row["category"]) for row in rows]
    return tally.of_table(pa.table({"text": text, "category": category}))
