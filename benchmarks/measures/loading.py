"""Loading from local disk: speed beside the peers, waits, a cold cache, and the time to plan."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import projects, simulated, tally, workloads
from benchmarks.contenders import formats, loading, peer_loaders
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.tables import Target, figures, median, pick, ratio, targets
from benchmarks.workloads import Workload
from shardmill.formats.manifest import revision_of
from shardmill.loading.planning.batching import DEFAULT_WINDOW
from shardmill.project import MANIFEST, SHARDS

FIXED = {"batch_size": 64}
BUCKETED = {"max_tokens": 16_384}  # about 63 rows a batch
BLOCKS = {"batch_size": 8, "pack": 2048}
WRITERS = {
    "litdata": formats.litdata,
    "litdata-tokens": formats.litdata_tokens,
    "mosaic": formats.mosaic,
    "webdataset": formats.webdataset,
    "datasets": formats.hugging_face,
    "image-files": formats.image_files,
}


def converted(bench: Bench, workload: Workload, peer: str) -> Path:
    """The workload in a peer's own format."""

    def write(out: Path) -> None:
        bench.run(Contender(peer, WRITERS[peer], {"raw": workload.raw, "out": out}, is_peer=True))

    return bench.kept(f"{workload.folder.name}.{peer}", write) if peer in WRITERS else workload.raw


def loaders(bench: Bench) -> Iterator[str]:
    samples = {
        "table": workloads.table_sample(bench),
        "images": workloads.images(bench),
        "tokens": workloads.tokens_sample(bench),
    }
    whole = {"table": workloads.table(bench), "tokens": workloads.tokens(bench)}

    def ours(name: str, data: dict[str, Workload], for_tokens: dict, skip: int = 0) -> Contender:
        job = {
            "skipped_epochs": skip,
            "projects": {key: projects.built(bench, data[key]) for key in data},
            "settings": {"table": FIXED, "images": FIXED, "tokens": for_tokens},
        }
        return Contender(name, loading.load, job, {key: data[key].rows for key in data})

    contenders = [
        ours("shardmill", samples, BUCKETED),
        ours("shardmill-1gb", whole, BUCKETED),
        ours("shardmill-1gb-second-epoch", whole, BUCKETED, skip=1),
        ours("shardmill-unbucketed", {"tokens": samples["tokens"]}, FIXED),
    ]
    contenders.append(Contender("only-reading-1gb", loading.read_whole, contenders[1].arguments))
    unprepared = {}
    for peer in filter(bench.wants, peer_loaders.LOADERS):
        data = {k: v for k, v in samples.items() if (peer, k) != ("pytorch-indexed", "tokens")}
        try:
            job = {"loader": peer, "folders": {k: converted(bench, data[k], peer) for k in data}}
        except CannotRun as reason:
            unprepared[peer] = Outcome(problem=str(reason))
            continue
        rows = {key: data[key].rows for key in data}
        contenders.append(Contender(peer, peer_loaders.load, job, rows, is_peer=True))
    outcomes = bench.race(contenders) | unprepared

    def target(key: str, peer: str, goal: float, name: str = "shardmill") -> Target:
        speed = ratio(median(outcomes, name, key), median(outcomes, peer, key))
        return Target(f"{key.capitalize()}, {name} against {peer}", speed, "×", at_least=goal)

    yield "Rows/s, shuffled, with a warm cache and no workers. Only the 1gb rows read 1 GB."
    yield figures(outcomes, {key: key.capitalize() for key in samples})
    yield targets(
        target("table", "pytorch", 30),
        target("table", "pytorch", 30, "shardmill-1gb"),
        target("images", "pytorch", 30),
        target("tokens", "litdata", 20),
        target("tokens", "litdata", 12, "shardmill-1gb"),
        target("tokens", "litdata", 12, "shardmill-1gb-second-epoch"),
    )


def waits(bench: Bench) -> Iterator[str]:
    tokens, table = workloads.tokens(bench), workloads.table(bench)
    beyond, within = {"window": bench.scaled(DEFAULT_WINDOW)}, {"window": "2GB"}
    cases = {
        "tokens": (tokens, BUCKETED | beyond),
        "tokens-frozen": (tokens, BUCKETED | beyond),
        "tokens-cut": (tokens, BLOCKS | beyond | {"cut": True}),
        "tokens-in-memory": (tokens, BUCKETED | within),
        "table": (table, FIXED | beyond),
        "table-frozen": (table, FIXED | beyond),
        "table-in-memory": (table, FIXED | within),
    }
    jobs = {
        f"shardmill-{name}": {
            "project": projects.built(bench, workload),
            "settings": settings,
            "is_frozen": name.endswith("frozen"),
        }
        for name, (workload, settings) in cases.items()
    }
    outcomes = bench.race([Contender(name, loading.waits, job) for name, job in jobs.items()])
    yield (
        f"The wait for each batch but the first, beside a step of {loading.STEP_SECONDS * 1000:g} "
        f"ms. The loop runs for {2 * loading.STEPS_A_SIDE} steps from the start, across each "
        "change of windows, and across the end of the epoch. `frozen` follows `gc.freeze()`."
    )
    yield figures(outcomes, {"median": "Median, ms", "p99": "99th percentile", "most": "Longest"})
    longest = pick(max, outcomes, list(outcomes), "most") if outcomes else None
    yield targets(Target("The longest wait", longest, " ms", at_most=50))


def cold(bench: Bench) -> Iterator[str]:
    for workload, batches in ((workloads.table(bench), FIXED), (workloads.tokens(bench), BUCKETED)):
        project = projects.built(bench, workload)
        size = sum(path.stat().st_size for path in tally.data_files(project / SHARDS))
        job = {"project": project, "settings": {**batches, "window": size // 10}}
        epoch = loading.epoch_from_disk
        outcomes = bench.race(
            [
                Contender("shardmill", epoch, {**job, "is_cold": True}, workload.rows),
                Contender("sequential-read", loading.sequential_read, job),
                Contender("shardmill-warm", epoch, {**job, "is_cold": False}, workload.rows),
            ]
        )
        bound = pick(min, outcomes, ["sequential-read", "shardmill-warm"], "mb_s")
        share = ratio(median(outcomes, "shardmill", "mb_s"), bound and bound / 100)
        name = workload.folder.name
        yield f"An epoch of {name}, {size / 1e6:,.0f} MB, through a window a tenth as large."
        yield figures(outcomes, {"mb_s": "MB/s", "peak_mb": "Peak MB"})
        yield targets(Target(f"Cold {name}, against the slower other", share, "%", at_least=80))


def planning(bench: Bench) -> Iterator[str]:
    # Short rows are the hard case: all ten million fit one window, and are sorted together.
    workload = workloads.short_sequences(bench, 10_000_000)
    job = {"project": projects.built(bench, workload), "settings": BUCKETED, "state": None}
    late = bench.run(Contender("shardmill", loading.state_near_end, job))
    resume = {**job, "state": late["state"]}
    # A million rows make a thousand blocks, so this has the most blocks that a generation may.
    million = workloads.short_sequences(bench, 1_000_000)
    base = projects.built(bench, million)
    stamp = revision_of((base / MANIFEST).read_bytes())
    billion = bench.kept("billion", lambda out: simulated.repeated(base, out, 1000), stamp)
    outcomes = bench.race(
        [
            Contender("shardmill", loading.first_batch, job),
            Contender("shardmill-resumed", loading.first_batch, resume, late["next"]),
            Contender("shardmill-billion", loading.first_batch, {**job, "project": billion}),
        ]
    )

    def target(measure: str, name: str, figure: str, unit: str, most: float) -> Target:
        return Target(measure, median(outcomes, name, figure), unit, at_most=most)

    yield (
        f"To the exact length and the first batch, after imports: {workload.rows[0]:,} rows, "
        f"and a simulated index of {1000 * million.rows[0]:,}."
    )
    yield figures(outcomes, {"seconds": "Seconds", "peak_mb": "Peak MB"})
    yield targets(
        target("10M rows", "shardmill", "seconds", " s", 2),
        target("10M rows, resuming at 90%", "shardmill-resumed", "seconds", " s", 2),
        target("A billion rows", "shardmill-billion", "seconds", " s", 5),
        target("A billion rows, memory", "shardmill-billion", "peak_mb", " MB", 1000),
    )
