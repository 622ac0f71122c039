"""The time to plan an epoch: from its start, on resuming, and after another loader's state."""

from collections.abc import Iterator

from benchmarks import projects, simulated, workloads
from benchmarks.contenders import starts
from benchmarks.harness import Bench, Contender
from benchmarks.measures.loading import BUCKETED
from benchmarks.tables import RATES, TIMES, figures
from shardmill.formats.manifest import revision_of
from shardmill.project import MANIFEST


def planning(bench: Bench) -> Iterator[str]:
    # Short rows are the hard case: all ten million fit one window, and are sorted together.
    workload = workloads.short_sequences(bench, 10_000_000)
    job = {
        "project": projects.built(bench, workload),
        "settings": BUCKETED,
        "state": None,
        "after": None,
    }
    late = bench.run(Contender("shardmill", starts.state_near_end, job))
    resume = {**job, "state": late["state"]}
    # A million rows make a thousand blocks, so this has the most blocks that a generation may.
    million = workloads.short_sequences(bench, 1_000_000)
    base = projects.built(bench, million)
    stamp = revision_of((base / MANIFEST).read_bytes())
    billion = bench.kept("billion", lambda out: simulated.repeated(base, out, 1000), stamp)
    large = {**job, "project": billion}
    middle = {
        **large,
        "after": bench.run(Contender("shardmill", starts.state_halfway, large))["state"],
    }
    outcomes = bench.race(
        [
            Contender("shardmill", starts.first_batch, job),
            Contender("shardmill-resumed", starts.first_batch, resume, late["next"]),
            Contender("shardmill-billion", starts.first_batch, large),
            Contender("shardmill-billion-after", starts.first_batch, middle),
        ]
    )

    yield (
        f"To the exact length and the first batch, after imports: {workload.rows[0]:,} rows, "
        f"and a simulated index of {1000 * million.rows[0]:,}."
    )
    yield figures(outcomes, TIMES | {"peak_mb": "Peak MB"})

    rates = bench.race(
        [
            Contender("shardmill", starts.rate, large),
            Contender("shardmill-after", starts.rate, middle),
        ]
    )
    yield "Loading from the simulated index: from an epoch's start, and `after` its middle."
    yield figures(rates, RATES, relative="rows_s")
