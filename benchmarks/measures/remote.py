"""Over the network: downloading a file, and training from S3."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import projects, workloads
from benchmarks.contenders import commands, loading, peer_loaders
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.measures.loading import BUCKETED, converted
from benchmarks.servers import capped_http, counting_relay
from benchmarks.tables import RATES, TIMES, figures
from benchmarks.workloads import Workload
from shardmill.loading.planning.batching import DEFAULT_WINDOW
from tests.seaweed import s3_client, seaweed

BUCKET = "benchmark"
FAR_SECONDS, FAR_BYTES_A_SECOND = 0.03, 200e6
_RANGES = {
    "large-ranges": {"size": 4_000_000, "threads": 24, "is_shuffled": False},
    "block-ranges": {"size": 256_000, "threads": 48, "is_shuffled": True},
}


def download(bench: Bench) -> Iterator[str]:
    content = np.random.default_rng(0).bytes(bench.scaled(128 << 20))
    digest = hashlib.sha256(content).hexdigest()
    with capped_http(content, 20e6) as url:
        source = {"url": url, "checksum": f"sha256:{digest}"}
        job = {"params": projects.params(url, sources={"train": [source]})}
        theirs = {"url": url, "sha256": digest}
        outcomes = bench.race(
            [
                Contender("shardmill", commands.shardmill_download, job, digest),
                Contender("aria2c-x16", commands.aria2c, {**theirs, "connections": 16}, digest),
            ]
        )
    yield (
        f"{len(content) / 2**20:.0f} MiB at 20 MB/s a connection, on up to 16 connections, "
        "with SHA-256."
    )
    yield figures(outcomes, TIMES)


def s3(bench: Bench) -> Iterator[str]:
    workload = workloads.tokens_sample(bench)
    with _pushed(bench, workload) as (endpoint, clone, _):
        job = {"endpoint": endpoint, "project": clone, "settings": BUCKETED}
        contenders = [Contender("shardmill", loading.stream, job, workload.rows)]
        unprepared = {}
        try:
            for path in converted(bench, workload, "litdata").iterdir():
                s3_client(endpoint).upload_file(str(path), BUCKET, f"litdata/{path.name}")
        except CannotRun as reason:
            unprepared["litdata"] = Outcome(problem=str(reason))
        else:
            job = {"endpoint": endpoint, "url": f"s3://{BUCKET}/litdata"}
            stream = peer_loaders.stream_litdata
            contenders.append(Contender("litdata", stream, job, workload.rows, is_peer=True))
        outcomes = bench.race(contenders) | unprepared
    yield f"An epoch of tokens, {workload.size / 1e6:,.0f} MB, from SeaweedFS into an empty cache."
    yield figures(outcomes, {"first_batch": "Seconds to the first batch", **RATES})


def s3_far(bench: Bench) -> Iterator[str]:
    workload = workloads.tokens(bench)
    with (
        _pushed(bench, workload) as (endpoint, clone, size),
        counting_relay(endpoint, FAR_SECONDS, FAR_BYTES_A_SECOND) as (relay, _),
    ):
        settings = {**BUCKETED, "window": bench.scaled(DEFAULT_WINDOW)}
        job = {"endpoint": relay, "project": clone, "bucket": BUCKET, "prefix": "dvc"}
        outcomes = bench.race(
            [
                Contender("shardmill", loading.stream, job | {"settings": settings}, workload.rows),
                *(
                    Contender(name, loading.fetch_ranges, job | own)
                    for name, own in _RANGES.items()
                ),
            ]
        )
    for run in (run for outcome in outcomes.values() for run in outcome.runs):
        run["mb_s"] = size / 1e6 / run["seconds"]
    yield (
        f"An epoch of tokens, {size / 1e6:,.0f} MB, from opening the data to the last batch, at "
        f"{FAR_SECONDS * 1000:g} ms a request and {FAR_BYTES_A_SECOND / 1e6:g} MB/s. "
        "The others only fetch the same shards, in order by 4 MB, and at random by the block."
    )
    yield figures(
        outcomes,
        {"first_batch": "Seconds to the first batch", "mb_s": "MB/s", "cpu": "CPU seconds"},
    )


@contextmanager
def _pushed(bench: Bench, workload: Workload) -> Iterator[tuple[str, Path, int]]:
    """Yields an S3 server holding the built workload, a clone with no data, and its size."""
    if not shutil.which("weed"):
        raise CannotRun("it needs SeaweedFS's `weed` on PATH")
    with bench.scratch() as folder, seaweed(folder / "s3") as endpoint:
        s3_client(endpoint).create_bucket(Bucket=BUCKET)
        job = {
            "endpoint": endpoint,
            "url": f"s3://{BUCKET}/dvc",
            "params": projects.params(workload.raw),
            "clone": folder / "clone",
        }
        size = bench.run(Contender("shardmill", commands.push, job))["shard_bytes"]
        yield endpoint, folder / "clone", size
