"""Loading from local disk: speed within the window and beyond it, waits, and the time to plan."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import projects, workloads
from benchmarks.contenders import formats, loading, peer_loaders
from benchmarks.contenders.padding import lengths_of
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.tables import figures
from benchmarks.workloads import Workload
from shardmill.loading.planning.batching import DEFAULT_WINDOW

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
    job = {
        "projects": {key: projects.built(bench, sample) for key, sample in samples.items()},
        "settings": {"table": FIXED, "images": FIXED, "tokens": BUCKETED},
    }
    rows = {key: sample.rows for key, sample in samples.items()}
    contenders = [Contender("shardmill", loading.load, job, rows, is_compared=True)]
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

    columns = {}
    for key in samples:
        columns |= {key: f"{key.capitalize()}, rows/s", f"{key}_cpu": "a CPU-second"}
    yield (
        "Shuffled batches of 64 rows, or for shardmill's tokens of 16,384 tokens, without workers. "
        "The data are the samples and the images, which shardmill keeps in memory after one epoch."
    )
    yield figures(outcomes, columns)


def beyond_the_window(bench: Bench) -> Iterator[str]:
    tokens, table = workloads.tokens(bench), workloads.table(bench)
    count, window = int(lengths_of(tokens.raw).sum()), bench.scaled(DEFAULT_WINDOW)
    cases = {
        "shardmill-padded": (tokens, BUCKETED, tokens.rows),
        "shardmill-packed": (tokens, BLOCKS, count),
        "shardmill-cut": (tokens, BLOCKS | {"cut": True}, count),
        "shardmill-table": (table, FIXED, table.rows),
    }
    contenders = []
    for name, (workload, settings, rows) in cases.items():
        job = {
            "project": projects.built(bench, workload),
            "settings": settings | {"window": window},
        }
        contenders.append(Contender(name, loading.second_epoch, job, rows, is_compared=True))
    outcomes = bench.race(contenders, repeats=1)
    yield (
        f"A second epoch of tokens or of the table, through a window of {window / 1e6:,.0f} "
        "MB. Private memory is the most in both epochs, beyond that of the imports."
    )
    memory = {"private_mb": "Private MB", "windows": "× the window"}
    yield figures(outcomes, {"rows_s": "Rows/s", "cpu": "CPU seconds", **memory})


def waits(bench: Bench) -> Iterator[str]:
    project = projects.built(bench, workloads.tokens(bench))
    job = {"project": project, "settings": BUCKETED | {"window": bench.scaled(DEFAULT_WINDOW)}}
    outcomes = bench.race([Contender("shardmill", loading.waits, job, is_compared=True)], repeats=1)
    yield (
        "The wait for each batch of tokens but the first, beside a step of "
        f"{loading.STEP_SECONDS * 1000:g} ms and after `gc.freeze()`. The loop runs for "
        f"{2 * loading.STEPS_A_SIDE} steps from the start, across each change of windows, and "
        "across the end of the epoch."
    )
    yield figures(outcomes, {"median": "Median, ms", "p99": "99th percentile", "most": "Longest"})
