"""Over the network: downloading a file, and training from S3."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks import projects, tally, workloads
from benchmarks.contenders import commands, loading, peer_loaders
from benchmarks.harness import Bench, CannotRun, Contender, Outcome, Outcomes
from benchmarks.measures.loading import BUCKETED, converted
from benchmarks.servers import capped_http, s3_objects
from benchmarks.tables import RATES, TIMES, figures
from benchmarks.workloads import Workload
from shardmill.loading.planning.batching import DEFAULT_WINDOW
from shardmill.project import MANIFEST, SHARDS, STORE

BUCKET = "benchmark"
FAR_SECONDS, FAR_BYTES_A_SECOND = 0.03, 200e6
_SPEEDS = {"first_batch": "Seconds to the first batch", "mb_s": "MB/s", "cpu_gb": "CPU s a GB"}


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
    sample, workload = workloads.tokens_sample(bench), workloads.tokens(bench)
    with _served(bench, sample) as (job, bucket, _):
        contenders = [Contender("shardmill", loading.stream, job, sample.rows)]
        unprepared = {}
        try:
            if bench.wants("litdata"):
                (bucket / "litdata").symlink_to(converted(bench, sample, "litdata"))
        except CannotRun as reason:
            unprepared["litdata"] = Outcome(problem=str(reason))
        else:
            job = {"endpoint": job["endpoint"], "url": f"s3://{BUCKET}/litdata"}
            stream = peer_loaders.stream_litdata
            contenders.append(Contender("litdata", stream, job, sample.rows, is_peer=True))
        outcomes = bench.race(contenders) | unprepared
    yield f"An epoch of the tokens sample, {sample.size / 1e6:,.0f} MB, into an empty cache."
    yield figures(outcomes, {"first_batch": "Seconds to the first batch", **RATES})

    with _served(bench, workload) as (job, _, size):
        ours = Contender("shardmill", loading.stream, job, workload.rows, is_compared=True)
        outcomes = _with_speeds(bench.race([ours]), size)
    yield f"The same for all of tokens, {size / 1e6:,.0f} MB, which is beyond the window."
    yield figures(outcomes, _SPEEDS)


def s3_far(bench: Bench) -> Iterator[str]:
    workload = workloads.tokens(bench)
    with _served(bench, workload, FAR_SECONDS, FAR_BYTES_A_SECOND) as (job, _, size):
        ours = Contender("shardmill", loading.stream, job, workload.rows, is_compared=True)
        floor = Contender("block-ranges", loading.fetch_ranges, job)
        outcomes = _with_speeds(bench.race([ours, floor]), size)
    yield (
        f"An epoch of tokens, {size / 1e6:,.0f} MB, from opening the data to the last batch, at "
        f"{FAR_SECONDS * 1000:g} ms a request and {FAR_BYTES_A_SECOND / 1e6:g} MB/s. "
        "block-ranges only fetches the same blocks."
    )
    yield figures(outcomes, _SPEEDS | {"share": "Share of the link, %"})


def _with_speeds(outcomes: Outcomes, size: int) -> Outcomes:
    for run in (run for outcome in outcomes.values() for run in outcome.runs):
        run["mb_s"], run["cpu_gb"] = size / 1e6 / run["seconds"], run["cpu"] / (size / 1e9)
        run["share"] = 100 * size / run["seconds"] / FAR_BYTES_A_SECOND
    return outcomes


@contextmanager
def _served(bench: Bench, workload: Workload, *link: float) -> Iterator[tuple[dict, Path, int]]:
    """Yields a job for a project whose data is only on S3, the bucket's folder, and the size."""
    built = projects.built(bench, workload)
    with bench.scratch() as folder, s3_objects(folder, *link) as endpoint:
        project, bucket = folder / "project", folder / BUCKET
        (project / MANIFEST).parent.mkdir(parents=True)
        for name in (MANIFEST, "params.yaml"):
            shutil.copy(built / name, project / name)
        bucket.mkdir()
        (bucket / "dvc").symlink_to(built / STORE)
        job = {
            "endpoint": endpoint,
            "project": project,
            "remote": f"s3://{BUCKET}/dvc",
            "settings": {**BUCKETED, "window": bench.scaled(DEFAULT_WINDOW)},
        }
        yield job, bucket, sum(path.stat().st_size for path in tally.data_files(built / SHARDS))
