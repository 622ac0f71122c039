"""What a test's own Prefect server does for a client that lacks the password."""

import json
import re

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

_SOCKETS = (
    *("events/in", "events/out", "logs/out"),
    *("task_runs/subscriptions/scheduled", "work_pools/any/workers/connect"),
)


def assert_closed_to_strangers(api, password):
    login, foreign = tuple(password.split(":")), "example.invalid"
    with httpx.Client(base_url=api, timeout=120) as client:
        paths = client.get("openapi.json", auth=login).json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods]
        assert len(routes) > 150
        answered = {
            path
            for method, path in routes
            if client.request(method, re.sub(r"\{.*?\}", "x", path)).status_code != 401
        }
        assert answered == {"/health", "/ready"}
        assert client.get("hello", auth=("shardmill", "wrong")).status_code == 401
        assert client.get("hello", auth=login, headers={"Host": foreign}).status_code == 400
        assert client.get("hello", auth=login, headers={"Host": "localhost:9000"}).is_success

        # With no content type, a browser sends this without asking first.
        page = {"Origin": f"http://{foreign}"}
        reply = client.post("flows/", content=b'{"name": "a"}', headers=page)
        assert reply.status_code == 401
        assert "access-control-allow-origin" not in reply.headers

    for path in _SOCKETS:
        address = f"{api.replace('http', 'ws', 1)}/{path}"
        with pytest.raises(InvalidStatus, match="403"), connect(address, open_timeout=120):
            pass
        with connect(address, subprotocols=["prefect"], open_timeout=120) as socket:
            socket.send(json.dumps({"type": "auth", "token": "shardmill:wrong"}))
            with pytest.raises(ConnectionClosed, match="1008"):
                socket.recv(120)
