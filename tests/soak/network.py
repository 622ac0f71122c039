"""An S3 server on loopback behind a proxy that counts requests, and fails or stalls on demand."""

import http.client
import logging
import select
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moto.server import ThreadedMotoServer

from shardmill.flows.local_server import temporary_server


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        trouble = self.server.trouble()
        if trouble == "stall":  # until the client gives up
            select.select([self.connection], [], [], 600)
        if trouble in ("stall", "drop"):
            self.close_connection = True
            return
        if trouble in (500, 503):
            self.send_error(trouble)
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        self.server.requests.append((self.command, self.path, len(content)))
        if trouble == "lost":  # the request took effect, and its answer did not arrive
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(content[: len(content) // 2] if trouble == "cut" else content)
        self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # a connection that finds the queue full waits a second


@contextmanager
def prefect_server():
    """Once it answers: a refresh would go on without one that is still starting."""
    with temporary_server() as url:
        urllib.request.urlopen(f"{url}/health", timeout=300).close()
        yield url


@contextmanager
def s3_behind_proxy():
    """The proxy, with `url`, `requests` (method, path, bytes) and a `trouble` function to set."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    proxy = _Server(("127.0.0.1", 0), _Proxy)
    proxy.upstream, proxy.requests, proxy.trouble = moto.get_host_and_port()[1], [], lambda: None
    proxy.url = f"http://127.0.0.1:{proxy.server_port}"
    proxy.handle_error = lambda *_: None
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    try:
        yield proxy
    finally:
        proxy.shutdown()
        proxy.server_close()
        moto.stop()
