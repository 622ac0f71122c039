"""A real S3 server on loopback: SeaweedFS, from conda-forge."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

KEY = "testing"  # access key and secret alike, as in tests/environment.py
_PORT_FLAGS = [
    f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.bind(("127.0.0.1", 0))
        return [held.getsockname()[1] for held in sockets]


def s3_client(endpoint):
    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=KEY,
        region_name="us-east-1",
        config=Config(retries={"total_max_attempts": 1}, connect_timeout=2, read_timeout=30),
    )


@contextmanager
def seaweed(folder):
    """Yields the endpoint of a server that keeps its data in `folder`. Skips without `weed`."""
    weed = shutil.which("weed")
    if weed is None:
        import pytest

        pytest.skip("needs SeaweedFS's `weed` on PATH")
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    identity = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": KEY}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = free_ports(len(_PORT_FLAGS))
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=200"),
        *("-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, ports, strict=True)),
    ]
    log = folder / "weed.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        endpoint = f"http://127.0.0.1:{ports[0]}"
        _wait_until_writable(endpoint, server, log)
        yield endpoint
    finally:
        server.kill()
        server.wait()
        for port in ports:  # it puts these in /tmp whatever it is told
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


def _wait_until_writable(endpoint, server, log):
    """The S3 port answers some seconds before a volume can take an object."""
    client, deadline = s3_client(endpoint), time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            if not any(b["Name"] == "ready" for b in client.list_buckets()["Buckets"]):
                client.create_bucket(Bucket="ready")
            client.put_object(Bucket="ready", Key="ready", Body=bytes(4096))
            return
        except (BotoCoreError, ClientError):
            time.sleep(0.5)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
