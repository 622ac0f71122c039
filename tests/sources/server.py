"""A loopback HTTP server that misbehaves on request. It also answers as a proxy, and as S3."""

import gzip
import hashlib
import re
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    status: int = 0
    sent: int = 0


@dataclass
class Served:
    """A file and how it is served.

    `script` has an item for each GET to come: None, a status, a (status, headers) pair, or one of
    "drop" (after `cut` bytes), "stall" (likewise) and "flip" (one wrong byte).
    `midway` is called after `cut` bytes of each longer body, and may return other content to
    go on with.
    """

    content: bytes
    script: list = field(default_factory=list)
    cut: int = 1000
    midway: object = None
    etag: bool | str = True  # or "weak", or "random"
    modified: float | None = None
    ranges: bool | str = True  # or "from-zero": a 206 that ignores where it was asked to start
    longest_range: int | None = None
    length: bool | str = True  # False: until the connection closes; or "chunked"
    encoding: str | None = None  # "gzip", or "mislabelled" for a .gz sent as it is
    head: bool = True
    redirect: str | None = None
    headers: dict = field(default_factory=dict)
    token: str | None = None
    most_connections: int | None = None
    bytes_per_second: int | None = None
    _tagged: tuple = (None, "")

    def tag(self, content):
        if self._tagged[0] is not content:
            self._tagged = (content, f'"{hashlib.md5(content).hexdigest()}"')
        if self.etag == "random":
            return f'"{time.monotonic_ns()}"'
        return ("W/" if self.etag == "weak" else "") + self._tagged[1]


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.files = {}
        self.requests = []
        self.active = self.most_active = 0
        self.guard = threading.Lock()
        self.stalled = threading.Event()
        self.closing = threading.Event()

    def put(self, name, content, **behaviour):
        """Serve a file, and return its URL."""
        content = content.encode() if isinstance(content, str) else content
        self.files[name] = Served(content, **behaviour)
        return f"{self.url}/{name}"

    @property
    def gets(self):
        return [request for request in self.requests if request.method == "GET"]

    @property
    def sent(self):
        return sum(request.sent for request in self.requests)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)


@contextmanager
def serving(tls=None):
    with Server(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server = self.server
        self.record = Request(self.command, self.path, dict(self.headers))
        file = server.files.get(unquote(urlsplit(self.path).path)[1:])
        with server.guard:
            server.requests.append(self.record)
            server.active += 1
            server.most_active = max(server.most_active, active := server.active)
            act = file.script.pop(0) if file and file.script and self.command == "GET" else None
        try:
            if refusal := self._refusal(file, act, active):
                self._begin(refusal[0], {"Content-Length": 0, **refusal[1]})
            else:
                self._serve(file, act)
        finally:
            with server.guard:
                server.active -= 1

    def _refusal(self, file, act, active):
        if file is None:
            return 404, {}
        if isinstance(act, int | tuple):
            return act if isinstance(act, tuple) else (act, {})
        if self.command == "HEAD" and not file.head:
            return 405, {}
        if file.token and self.headers["Authorization"] != f"Bearer {file.token}":
            return 401, {}
        if file.redirect:
            return 302, {"Location": file.redirect}
        if file.most_connections and active > file.most_connections:
            return 503, {}
        if file.etag and self.headers["If-None-Match"] == file.tag(file.content):
            return 304, {}
        return None

    def _begin(self, status, headers):
        self.record.status = status
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _serve(self, file, act):
        content, status = file.content, 200
        headers = {"ETag": file.tag(content)} if file.etag else {}
        headers |= file.headers
        if file.modified:
            headers["Last-Modified"] = formatdate(file.modified, usegmt=True)
        if file.encoding:
            headers["Content-Encoding"] = "gzip"
            content = gzip.compress(content, mtime=0) if file.encoding == "gzip" else content
        start, end = 0, len(content)
        if file.ranges and (
            asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        ):
            if int(asked[1]) >= end:
                return self._begin(416, {"Content-Length": 0, "Content-Range": f"bytes */{end}"})
            start = 0 if file.ranges == "from-zero" else int(asked[1])
            end = min(end, int(asked[2] or end) + 1, start + (file.longest_range or end))
            status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{len(content)}"
        if file.length == "chunked":
            headers["Transfer-Encoding"] = "chunked"
        else:
            headers |= {"Content-Length": end - start} if file.length else {"Connection": "close"}
        self._begin(status, headers)
        if self.command == "GET":
            self._send_body(file, act, content, start, end)
        return None

    def _send_body(self, file, act, content, start, end):
        cut = min(start + file.cut, end)
        first = content[start:cut]
        self._write(file, bytes([first[0] ^ 1]) + first[1:] if act == "flip" else first)
        if cut < end and act in ("drop", "stall"):
            if act == "stall":
                self.server.stalled.set()
                self.server.closing.wait(60)
            self.close_connection = True
            return
        if cut < end and file.midway:
            content = file.midway() or content
        for offset in range(cut, end, 1 << 16):
            self._write(file, content[offset : min(offset + (1 << 16), end)])
        if file.length == "chunked":
            with suppress(OSError):
                self.wfile.write(b"0\r\n\r\n")

    def _write(self, file, piece):
        self.record.sent += len(piece)
        if file.length == "chunked" and piece:
            piece = b"%x\r\n%s\r\n" % (len(piece), piece)
        self.wfile.write(piece)
        if file.bytes_per_second:
            time.sleep(len(piece) / file.bytes_per_second)
