"""shardmill's loader. A job names a built `project` and the Loader's `settings`."""

import gc
import os
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import chain, islice
from types import SimpleNamespace as Job
from urllib.parse import urlsplit

import numpy as np
import psutil

from benchmarks import tally
from benchmarks.clocks import measured, one_epoch, whole_epochs_rate
from shardmill import Dataset, Loader

STEP_SECONDS = 0.01
STEPS_A_SIDE = 300
SECONDS_BETWEEN_LOOKS = 0.05
RANGE_BYTES, CONNECTIONS = 256_000, 48


def load(job: Job) -> dict:
    """Rows/s on each of `job.projects`, by workload."""
    figures, rows = {}, {}
    for workload, project in job.projects.items():
        loader = Loader(Dataset(project), **job.settings[workload])
        figures |= whole_epochs_rate(loader.__iter__, workload)
        if job.check:
            rows[workload] = tally.of_batches(loader)
    return {**figures, "rows": rows}


def second_epoch(job: Job) -> dict:
    """Times and rows/s of the second epoch, and the most private memory that loading adds."""
    import torch  # noqa: F401

    imported, peak = _private_bytes(), 0
    loader = Loader(Dataset(job.project), **job.settings)

    def look() -> None:
        nonlocal peak
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            peak = max(peak, _private_bytes())

    done = threading.Event()
    threading.Thread(target=look, daemon=True).start()
    deque(loader, maxlen=0)
    with measured() as figures:
        deque(loader, maxlen=0)
    done.set()
    private = max(peak, _private_bytes()) - imported
    return {
        **figures,
        "rows_s": len(Dataset(job.project)) / figures["seconds"],
        "private_mb": private / 1e6,
        "windows": private / job.settings["window"],
        "rows": _what_came(loader, job.settings) if job.check else None,
    }


def _what_came(loader: Loader, settings: dict) -> object:
    """The rows' tally or, where they are packed, the tokens, none of which is 0 as padding is."""
    if "pack" in settings:
        return sum(int(batch["ids"].count_nonzero()) for batch in loader)
    return tally.of_batches(loader)


def _private_bytes() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def waits(job: Job) -> dict:
    """Milliseconds. The step sleeps, as one on an accelerator does.

    Whole epochs would take an hour. Resuming shortly before each boundary leaves the loader less
    time to read ahead than it would have had.
    """
    data, seconds = Dataset(job.project), []
    gc.freeze()
    for boundary in Loader(data, **job.settings)._progress.steps(1).plan.rounds.tolist():
        loader = Loader(data, **job.settings)
        loader.load_state_dict({**loader.state_dict(), "batch": max(boundary - STEPS_A_SIDE, 0)})
        asked = None
        for _ in islice(chain(loader, loader), 2 * STEPS_A_SIDE):
            if asked:
                seconds.append(time.perf_counter() - asked)
            time.sleep(STEP_SECONDS)
            asked = time.perf_counter()
        loader.close()
    median, p99, most = 1000 * np.percentile(seconds, [50, 99, 100])
    return {"median": median, "p99": p99, "most": most, "seconds": len(seconds) * STEP_SECONDS}


def load_cut(job: Job) -> dict:
    loader = Loader(Dataset(job.project), cut=True, columns=["ids"], **job.settings)
    rate = whole_epochs_rate(loader.__iter__, "tokens_s", lambda batch: batch["ids"].numel())
    # The workload has no token 0, so this counts all but the padding.
    tokens = sum(int(batch["ids"].count_nonzero()) for batch in loader) if job.check else None
    return {**rate, "dropped": 0, "rows": tokens}


def stream(job: Job) -> dict:
    """One epoch from S3, into an empty cache."""
    os.environ["AWS_ENDPOINT_URL"] = job.endpoint
    # LitData imports boto3 with itself, before its clock starts.
    import boto3  # noqa: F401

    def epoch() -> Loader:
        return Loader(Dataset(job.project, remote=job.remote), **job.settings)

    return {**one_epoch(epoch), "rows": tally.of_batches(epoch()) if job.check else None}


def fetch_ranges(job: Job) -> dict:
    """The best of the server and the link: the same shards, at random by the block."""
    import boto3
    from botocore.config import Config

    from shardmill.formats.dvc_files import object_key

    os.environ["AWS_ENDPOINT_URL"] = job.endpoint
    client = boto3.client("s3", config=Config(signature_version="s3v4"))
    own, ranges = threading.local(), []
    bucket, _, prefix = job.remote.removeprefix("s3://").partition("/")
    for shard in Dataset(job.project).reader.manifest.splits["train"].shards:
        place = {"Bucket": bucket, "Key": f"{prefix}/{object_key(shard.md5)}"}
        target = client.generate_presigned_url("get_object", place).removeprefix(job.endpoint)
        ranges += [(target, start) for start in range(0, shard.size, RANGE_BYTES)]

    random.Random(0).shuffle(ranges)

    def connect() -> None:
        own.connection = HTTPConnection(urlsplit(job.endpoint).netloc)

    def fetch(target: str, start: int) -> None:
        own.connection.request(
            "GET", target, headers={"Range": f"bytes={start}-{start + RANGE_BYTES - 1}"}
        )
        if (answer := own.connection.getresponse()).status != 206:
            raise SystemExit(f"the server answered {answer.status}")
        answer.read()

    with measured() as figures, ThreadPoolExecutor(CONNECTIONS, initializer=connect) as pool:
        deque(pool.map(fetch, *zip(*ranges, strict=True)), maxlen=0)
    return figures


def class_mixing(job: Job) -> dict:
    """For each window and number of classes, how far a batch is from equal shares of them."""

    def distance(labels: np.ndarray, classes: int) -> float:
        shares = np.bincount(labels * classes // job.files, minlength=classes) / len(labels)
        return np.abs(shares - 1 / classes).sum() / 2

    figures = {}
    for window in job.windows:
        loader = Loader(Dataset(job.project), batch_size=1024, window=window, columns=["label"])
        batches = [batch["label"].numpy() for batch in loader if len(batch["label"]) == 1024]
        for classes in job.classes:
            distances = [distance(labels, classes) for labels in batches]
            figures[f"{classes} {window}"] = [np.mean(distances), np.max(distances)]
    return figures
