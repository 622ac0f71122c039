"""A folder served over loopback HTTP, with ETags and failures on request."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def website(folder):
    """Yields its `url`, the paths whose `bodies` it sent, and the `statuses` to force next."""
    site = SimpleNamespace(bodies=[], statuses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = (folder / self.path[1:]).read_bytes()
            etag = f'"{hashlib.md5(content).hexdigest()}"'
            status = 304 if self.headers["If-None-Match"] == etag else 200
            status = site.statuses.pop(0) if site.statuses else status
            self.send_response(status)
            self.send_header("ETag", etag)
            self.send_header("Content-Length", str(len(content) if status == 200 else 0))
            self.end_headers()
            if status == 200 and self.command == "GET":
                site.bodies.append(self.path)
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
