"""Headless Chromium, driven through its DevTools protocol. It can reach only loopback."""

import base64
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from websockets.sync.client import connect

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"),
    *("--remote-debugging-port=0", "--hide-scrollbars"),
]


def wait_for(condition, what, seconds=240):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.5)
    return value


class Page:
    def __init__(self, socket):
        self._socket, self._ids, self._session, self._events = socket, count(1), {}, []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        self._call("Network.enable")

    def open(self, url, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)
        assert "errorText" not in self._call("Page.navigate", url=url)
        self.wait("document.readyState == 'complete'")

    def evaluate(self, expression):
        reply = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait(self, expression):
        return wait_for(lambda: self.evaluate(expression), expression, 90)

    def wait_for_text(self, text):
        self.wait(f"document.body?.innerText.includes({json.dumps(text)})")

    def click(self, selector, text):
        """With the mouse, on the first element that shows `text`, once it is scrolled to."""
        centre = (
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            f".filter(e => e.innerText.trim().startsWith({json.dumps(text)}))"
            ".filter(e => e.getBoundingClientRect().width).slice(0, 1)"
            ".map(e => (e.scrollIntoView({block: 'nearest'}), e.getBoundingClientRect()))"
            ".map(r => [r.x + r.width / 2, r.y + r.height / 2])[0]"
        )
        place = None
        while place != (place := self.wait(centre)):  # menus and dialogs slide in
            time.sleep(0.3)
        x, y = place
        for kind in ("mousePressed", "mouseReleased"):
            self._call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, selector, text):
        """With the keyboard, into the first element that `selector` finds."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.wait(f"Boolean({element})")
        self.evaluate(f"{element}.select()")
        self._call("Input.insertText", text=text)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))

    def requested(self):
        """Every address asked for so far, whether or not it answered."""
        self.evaluate("0")
        sent = [event for event in self._events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]

    def _call(self, method, **params):
        call = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._socket.send(json.dumps(call))
        while (reply := json.loads(self._socket.recv(120))).get("id") != call["id"]:
            self._events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]


@contextmanager
def browser(profile):
    """Yields a page. `profile` is an empty folder. Skips without Chromium."""
    chromium = shutil.which("chromium") or pytest.skip("needs `chromium` on PATH")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start otherwise
    process = subprocess.Popen(
        [chromium, *_FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        notice = Path(profile) / "DevToolsActivePort"
        port, path = wait_for(
            lambda: notice.exists() and notice.read_text().split(), "Chromium", 90
        )
        address = f"ws://127.0.0.1:{port}{path}"
        with connect(address, max_size=None, proxy=None, ping_interval=None) as socket:
            yield Page(socket)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
