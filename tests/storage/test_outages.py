"""Training outlasts an outage of the remote, and a wrong address does not wait for one."""

import random
import socket
import subprocess
import sys
import threading
from collections import defaultdict

import pytest

from shardmill import Dataset, Loader
from shardmill.base.errors import Error, TransientError
from shardmill.storage import retry


class Clock:
    """Sleeping takes no time. Threads sleep side by side, so the time is the furthest one's."""

    def __init__(self):
        self.slept = defaultdict(float)

    def monotonic(self):
        return self.slept[threading.get_ident()]

    def sleep(self, seconds):
        self.slept[threading.get_ident()] += seconds

    @property
    def now(self):
        return max([0, *self.slept.copy().values()])


@pytest.fixture
def clock(monkeypatch):
    """The policy as users have it, on a fake clock."""
    monkeypatch.delenv("SHARDMILL_RETRY_SECONDS")
    monkeypatch.setattr(retry, "time", fake := Clock())
    # botocore pauses for up to a second before its one quick retry.
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    return fake


def fail():
    raise TransientError("It is down.")


def test_an_epoch_outlasts_five_minutes_of_errors(clone, store, published, clock, caplog):
    def epoch(data):
        loader = Loader(data, batch_size=64, window="100kB", row_ids=True, num_workers=0)
        return (batch["row_id"].tolist() for batch in loader)

    batches = epoch(Dataset(clone))
    first = next(batches)
    store.fault = lambda request: "busy" if clock.now < 300 else None
    assert [first, *batches] == list(epoch(Dataset(published / "project")))
    assert clock.now >= 300
    assert "S3 answered 503 SlowDown. Still trying after" in caplog.text


def test_a_remote_that_stays_down_is_given_up_after_ten_minutes(clone, store, clock):
    data = Dataset(clone)
    store.fault = lambda request: "busy"
    with pytest.raises(Error, match="503.*tried for 6.. s; SHARDMILL_RETRY_SECONDS"):
        data[0]


def test_a_wrong_address_fails_within_twenty_seconds(clone, clock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (clone / ".dvc" / "config.local").write_text(
            "['remote \"store\"']\nurl = s3://bucket/dvc\n"
            f"endpointurl = http://127.0.0.1:{closed.getsockname()[1]}\n"
        )
        with pytest.raises(Error, match="connection to S3 failed.*the endpoint"):
            Dataset(clone)
    assert 11 < clock.now < 20


def test_the_variable_sets_the_patience_and_the_log_stays_short(clock, monkeypatch, caplog):
    monkeypatch.setenv("SHARDMILL_RETRY_SECONDS", "3600")
    with pytest.raises(TransientError):
        retry.with_retries(fail)
    assert 3600 <= clock.now < 3613
    assert retry.retry_count() == 5 + 359
    assert 80 < len(caplog.records) <= 126
    monkeypatch.setenv("SHARDMILL_RETRY_SECONDS", "10m")
    with pytest.raises(Error, match="SHARDMILL_RETRY_SECONDS is '10m'"):
        retry.with_retries(lambda: None)


def test_ranks_with_one_seed_wait_differently_and_keep_their_random_state():
    random.seed(0)
    state = random.getstate()
    assert len({retry.delay_after(6, 0, 60) for _ in range(5)}) == 5
    assert random.getstate() == state


def test_a_process_can_exit_while_its_threads_wait():
    code = """
from concurrent.futures import ThreadPoolExecutor
from shardmill.base.errors import TransientError
from shardmill.storage.retry import with_retries
def fail():
    raise TransientError("It is down.")
ThreadPoolExecutor().submit(with_retries, fail)
"""
    environment = {"SHARDMILL_RETRY_SECONDS": "3600", "PYTHONPATH": ":".join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, timeout=120)
