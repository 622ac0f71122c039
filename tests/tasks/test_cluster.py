"""A real Dask scheduler and workers on loopback, each in a folder of its own."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

from shardmill import Dataset
from shardmill.formats.dvc_files import md5_of_file
from tests.building import build, write_params, write_raw
from tests.projects import make_project, prefect_server, publish, run  # noqa: F401
from tests.shards.stored import digests
from tests.soak.network import s3_behind_proxy

pytestmark = pytest.mark.slow

FILES = {
    f"{n}.parquet": {"x": np.random.default_rng(n).random(70_000), "y": np.full(70_000, n)}
    for n in range(12)
}
PARAMS = {"columns": {"y": {"type": "label"}}, "shuffle": {"shards": 24}}
PREP = "def clean(row):\n    return {**row, 'x': row['x'] * 20} if row['x'] < 0.1 else None\n"


@pytest.fixture
def proxy(monkeypatch):
    with s3_behind_proxy() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        boto3.client("s3").create_bucket(Bucket="cluster")
        yield proxy
        s3 = boto3.resource("s3").Bucket("cluster")
        s3.objects.delete()


@pytest.fixture
def cluster(tmp_path, proxy):
    address_file = tmp_path / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", address_file]
    with ExitStack() as stack:

        def start(name, *command):
            (folder := tmp_path / name).mkdir()
            env = {**os.environ, "TMPDIR": str(folder)}
            process = stack.enter_context(
                subprocess.Popen(["dask", *command, *common], cwd=folder, env=env)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--port", "0")
        workers = [start(name, "worker", "--nthreads", "1", "--no-nanny") for name in "ab"]
        with Client(scheduler_file=address_file, timeout=120) as client:
            client.wait_for_workers(2, 120)
            yield client, workers


@pytest.mark.parametrize("exchange", ["s3", "folder"])
def test_a_cluster_builds_the_same_bytes_though_a_worker_is_killed(
    tmp_path,
    proxy,
    cluster,
    prefect_server,  # noqa: F811
    exchange,
):
    client, workers = cluster
    params = PARAMS
    if exchange == "folder":  # the workers are sent the code, which they cannot import
        steps = [
            {"map": "prep:clean", "cache": True},
            {"where": "x < 1.5"},
            {"join": "names.csv", "by": "y"},
        ]
        params = {**PARAMS, "rows": {"steps": steps}}
        for name in ("local", "driver"):
            (tmp_path / name).mkdir()
            (tmp_path / name / "prep.py").write_text(PREP)
            (tmp_path / name / "names.csv").write_text("y,name\n1,one\n2,two\n")
    local = build(tmp_path / "local", FILES, **params)
    place = "s3://cluster/work" if exchange == "s3" else str(tmp_path / "shared")
    runtime = {"cluster": {"address": client.scheduler.address, "exchange": place}}
    entries = [{"url": "raw"}]
    files = dict(FILES)
    if exchange == "s3":
        boto3.client("s3").upload_file(str(local / "raw" / "0.parquet"), "cluster", "0.parquet")
        entries.append({"url": "s3://cluster/0.parquet"})
        del files["0.parquet"]
    write_raw(root := tmp_path / "driver", files)
    write_params(root, sources={"train": entries}, runtime=runtime, **params)
    env = {"PREFECT_API_URL": prefect_server}
    run(root, "shardmill", "stage", "download", env=env)
    run(root, "shardmill", "stage", "checksum", env=env)

    proxy.requests.clear()
    command = ["shardmill", "stage", "reshuffle"]
    with subprocess.Popen(command, cwd=root, env={**os.environ, **env}) as stage:
        while not (busy := [a for a, keys in client.processing().items() if keys]):
            assert stage.poll() is None
            time.sleep(0.02)
        victim = client.run(os.getpid, workers=busy[:1])[busy[0]]
        next(worker for worker in workers if worker.pid == victim).kill()
        assert stage.wait(300) == 0
    assert sum(method == "GET" for method, _, _ in proxy.requests) < len(FILES) * 24 / 2
    run(root, "shardmill", "stage", "index", env=env)

    assert digests(root) == digests(local)
    manifest = "data/index/manifest.json"
    assert (root / manifest).read_bytes() == (local / manifest).read_bytes()
    assert not boto3.client("s3").list_objects_v2(Bucket="cluster", Prefix="work")["KeyCount"]
    assert not [path for path in (tmp_path / "shared").rglob("*") if path.is_file()]


def test_workers_go_from_sources_to_remote_without_the_driver_though_one_is_killed(
    tmp_path,
    proxy,
    cluster,
    prefect_server,  # noqa: F811
):
    client, workers = cluster
    s3, random = boto3.client("s3"), np.random.default_rng(0)
    for n in range(6):
        ids = [random.integers(0, 999, length) for length in random.integers(1, 400, 2000)]
        pq.write_table(pa.table({"ids": ids}), tmp_path / "file", use_dictionary=False)
        s3.upload_file(str(tmp_path / "file"), "cluster", f"in/{n}.parquet")
    local, root = (make_project(tmp_path / name) for name in ("local", "driver"))
    settings = {"sources": {"train": [{"url": "s3://cluster/in"}]}, "shuffle": {"shards": 8}}
    write_params(local, **settings)
    runtime = {"cluster": {"address": client.scheduler.address, "exchange": "s3://cluster/work"}}
    write_params(root, runtime=runtime, **settings)
    run(root, "dvc", "remote", "add", "--default", "store", "s3://cluster/dvc")
    publish(local)

    def kill_as_the_third_shard_is_sent():
        if sum(verb == "PUT" and "/dvc/" in path for verb, path, _ in proxy.requests) == 6 + 2:
            workers[0].kill()

    proxy.trouble = kill_as_the_third_shard_is_sent
    with s3_behind_proxy() as drivers:
        env = {"PREFECT_API_URL": prefect_server, "AWS_ENDPOINT_URL": drivers.url}
        run(root, "shardmill", "refresh", "--remote-only", env=env)

    assert workers[0].poll() is not None
    module = "shardmill.tasks.cluster"
    ((shared, made, *_),) = client.run(
        lambda: tuple(sys.modules[module]._worker_context.cache_info())
    ).values()
    assert shared and made <= 4  # Prefect's context is made once for each verb, not for each task
    assert (root / "dvc.lock").read_bytes() == (local / "dvc.lock").read_bytes()
    sent = {path.rpartition("/")[2] for verb, path, _ in drivers.requests if verb == "PUT"}
    large = [*(local / "data/downloads").rglob("*.parquet"), *local.glob("data/shards/**/*.arrow")]
    assert sent.isdisjoint(md5_of_file(path)[2:] for path in large)
    # It reads documents, and the few blocks that the report samples.
    assert max(count for _, _, count in drivers.requests) < min(p.stat().st_size for p in large)
    assert len(Dataset(root).to_arrow()) == 12_000
    assert not s3.list_objects_v2(Bucket="cluster", Prefix="work")["KeyCount"]
