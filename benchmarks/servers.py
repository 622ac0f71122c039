"""Loopback servers: HTTP with a cap on each connection, S3, a relay that counts, and Prefect."""

import math
import os
import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from benchmarks.harness import CannotRun, running
from tests.seaweed import free_ports

_PIECE = 1 << 18
_LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def capped_http(content: bytes, bytes_per_second: float) -> Iterator[str]:
    """Yields the address of `content`, served with ranges."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_HEAD(self) -> memoryview:
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            first, last = 0, len(content) - 1
            self.send_response(206 if wanted else 200)
            if wanted:
                first, last = int(wanted[1]), min(int(wanted[2] or last), last)
                self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.send_header("Content-Length", str(last - first + 1))
            self.send_header("Accept-Ranges", "bytes")
            self.send_header("ETag", '"1"')
            self.end_headers()
            return memoryview(content)[first : last + 1]

        def do_GET(self) -> None:
            body, started = self.do_HEAD(), time.monotonic()
            for offset in range(0, len(body), _PIECE):
                piece = body[offset : offset + _PIECE]
                # The wait comes first, so that many small requests cannot beat the cap.
                due = started + (offset + len(piece)) / bytes_per_second
                time.sleep(max(0, due - time.monotonic()))
                self.wfile.write(piece)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with _serving(Server(("127.0.0.1", 0), Handler)) as address:
        yield f"{address}/file.bin"


@contextmanager
def s3_objects(
    folder: Path, delay_seconds: float = 0, bytes_per_second: float = math.inf
) -> Iterator[str]:
    """Yields an endpoint that serves each folder of `folder` as a bucket, for reading only.

    It leaves the copying to the system, so that it is not the limit. Each request is delayed, and
    all the answers share one link of the given speed.
    """
    link, free_at = threading.Lock(), 0.0

    def arrival(size: int) -> float:
        nonlocal free_at
        with link:
            free_at = max(free_at, time.monotonic() + delay_seconds) + size / bytes_per_second
            return free_at

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                while request := "".join(map(bytes.decode, takewhile(bytes.strip, self.rfile))):
                    self.answer(request)

        def answer(self, request: str) -> None:
            method, target, _ = request.split(maxsplit=2)
            key = os.path.normpath(unquote(urlsplit(target).path))
            if not os.path.isfile(path := f"{folder}{key}"):
                self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                return
            with open(path, "rb", buffering=0) as file:
                head, first, size = _range_head(request, os.fstat(file.fileno()).st_size)
                size = size if method == "GET" else 0
                time.sleep(max(arrival(size) - time.monotonic(), 0))
                self.wfile.write(head.encode())
                if size:
                    self.connection.sendfile(file, first, size)

    with _serving(_Server(("127.0.0.1", 0), Handler)) as address:
        yield address


def _range_head(request: str, whole: int) -> tuple[str, int, int]:
    """The head of the answer for an object of `whole` bytes, and its body's offset and size."""
    lines, first, stop = ["HTTP/1.1 200 OK"], 0, whole
    if wanted := re.search(r"(?im)^range: bytes=(\d+)-(\d*)", request):
        first, stop = int(wanted[1]), min(int(wanted[2] or whole) + 1, whole)
        lines = ["HTTP/1.1 206 Partial Content", f"Content-Range: bytes {first}-{stop - 1}/{whole}"]
    lines += [f"Content-Length: {stop - first}", 'ETag: "1"', f"Last-Modified: {_LONG_AGO}"]
    return "\r\n".join([*lines, "", ""]), first, stop - first


@dataclass
class Traffic:
    """The sizes of the pieces that a relay's clients have sent and received."""

    sent: list[int] = field(default_factory=list)
    received: list[int] = field(default_factory=list)

    def take(self) -> dict[str, int]:
        """The bytes since the last call."""
        totals = {"sent": sum(self.sent), "received": sum(self.received)}
        self.sent.clear()
        self.received.clear()
        return totals


@contextmanager
def counting_relay(endpoint: str) -> Iterator[tuple[str, Traffic]]:
    """Yields an address that stands for `endpoint`, and what passes through it."""
    traffic = Traffic()

    def copy(source: socket.socket, target: socket.socket, sizes: list[int]) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while piece := source.recv(_PIECE):
                sizes.append(len(piece))
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", int(endpoint.rpartition(":")[2]))) as far:
                sending = (self.request, far, traffic.sent)
                threading.Thread(target=copy, args=sending, daemon=True).start()
                copy(far, self.request, traffic.received)

    with _serving(_Server(("127.0.0.1", 0), Handler)) as address:
        yield address.replace("http", endpoint.partition(":")[0]), traffic


@contextmanager
def prefect_server(folder: Path, log: Path) -> Iterator[str]:
    """Yields the address of its API."""
    (port,) = free_ports(1)
    command = ["prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", port]
    with running(command, folder, log) as server:
        deadline = time.monotonic() + 180
        while not _is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise CannotRun(f"Prefect's server did not start (see {log})")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/api"


@contextmanager
def dask_cluster(
    folder: Path, logs: Path, endpoint: str, code: Path
) -> Iterator[tuple[str, list[int]]]:
    """Two workers of one thread, with S3 at `endpoint`. Yields the address, and the three pids."""
    (port,) = free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = ["dask", "scheduler", "--port", port, *quiet]
    worker = ["env", f"AWS_ENDPOINT_URL={endpoint}", f"TMPDIR={folder}", "dask", "worker", address]
    worker += ["--nthreads", "1", "--no-nanny", *quiet]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(command, folder, logs / f"dask-{number}.log", code))
            for number, command in enumerate([scheduler, worker, worker])
        ]
        from distributed import Client

        with Client(address, timeout=120) as client:
            client.wait_for_workers(2, 120)
        yield address, [process.pid for process in processes]


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _serving(server: socketserver.TCPServer) -> Iterator[str]:
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
