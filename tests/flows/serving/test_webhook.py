import os
import socket
from uuid import uuid4

import pytest
from prefect.client.schemas.objects import FlowRun
from prefect.states import Failed

from shardmill.base.errors import Error
from shardmill.flows.serving import webhook as hooks
from shardmill.flows.serving.webhook import Webhook, failure_notice
from shardmill.storage import retry
from tests.flows.listening import SECRET, webhook

NOTICE = {"run": "7"}


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", (0, 0))
    for log in (hooks.log, retry.log):
        monkeypatch.setattr(log, "warning", lambda text, *values: logged.append(text % values))
    return logged


def test_a_busy_webhook_is_tried_again(warnings):
    with webhook(503, 429) as (address, notices):
        Webhook(address).send(NOTICE)
    assert notices == [NOTICE] * 3
    assert not any("not told" in line for line in warnings)


@pytest.mark.parametrize("status", [302, 404])
def test_a_refusal_is_logged_at_once_without_the_address(warnings, status):
    with webhook(status) as (address, notices):
        Webhook(address).send(NOTICE)
    assert len(notices) == 1
    assert warnings == [
        f"The webhook answered with status {status}. It was not told about the run 7."
    ]


def test_an_unreachable_webhook_is_logged_without_the_address(warnings):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hook = Webhook(f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}")
        hook.send(NOTICE)
    assert "unreachable" in warnings[-1]
    assert SECRET not in f"{warnings} {hook}"


def test_the_address_is_not_passed_on_to_refreshes(monkeypatch):
    monkeypatch.setenv("HOOK", "https://example.invalid/a\n")
    assert Webhook.take_from_environment("HOOK").address == "https://example.invalid/a"
    assert "HOOK" not in os.environ


@pytest.mark.parametrize("value", ["", SECRET, f"ftp://a/{SECRET}", f"http://a:b/{SECRET}"])
@pytest.mark.parametrize("variable", ["HOOK", f"https://example.invalid/{SECRET}"])
def test_a_bad_address_is_refused_unquoted(monkeypatch, variable, value):
    monkeypatch.setenv("HOOK", value)
    with pytest.raises(Error, match="--webhook-env") as caught:
        Webhook.take_from_environment(variable)
    assert SECRET not in str(caught.value)


def test_a_file_name_cannot_mention_a_chat_channel():
    run = FlowRun(
        flow_id=uuid4(), state=Failed(message="<!channel>.csv is bad"), state_name="Failed"
    )
    notice = failure_notice("data", run, "http://ui")
    assert notice["text"].startswith("The refresh of data failed: &lt;!channel&gt;.csv is bad")
    assert notice["message"] == "<!channel>.csv is bad"
