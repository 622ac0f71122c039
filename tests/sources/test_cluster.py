"""Steps that see only the exchange, as those on a cluster's workers do."""

import pickle

import pytest

from shardmill.base.errors import Error
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import ThreadRunner
from tests.sources.sites import Site, flip_a_byte, noise

CONTENT = noise(100_000)


@pytest.fixture
def cluster(tmp_path, site):
    class Cluster(ThreadRunner):
        sent = []  # noqa: RUF012
        afterwards = []  # noqa: RUF012

        def map(self, verb, step, jobs, workers):
            self.sent.append(pickle.dumps((step, jobs)))
            away = site.root.rename(tmp_path / "out of reach")
            try:
                results = super().map(verb, *pickle.loads(self.sent[-1]), workers)
                assert not site.root.exists()
            finally:
                away.rename(site.root)
            while self.afterwards:
                self.afterwards.pop()()
            return results

    return Cluster(Exchange.in_folder(tmp_path / "exchange", is_local=False))


def test_a_cluster_gives_the_lock_and_files_of_one_machine(site, server, cluster, monkeypatch):
    monkeypatch.setenv("DATA_TOKEN", "hunter2")
    remote = {"url": server.put("r.bin", CONTENT, token="hunter2"), "token_env": "DATA_TOKEN"}
    alone = Site(site.root.parent / "alone")
    for each in (site, alone):
        each.write({"a.csv": "a"}).use("raw", remote)
    assert site.download(cluster) == alone.download()
    assert site.lock_bytes == alone.lock_bytes
    (message,) = cluster.sent
    assert len(message) < 5000 and b"hunter2" not in message
    assert not list(cluster.exchange.storage.folder.rglob("*")) and not site.litter()


def test_a_byte_flipped_in_the_exchange_is_fetched_again(site, server, cluster):
    files = cluster.exchange.storage.folder.glob
    cluster.afterwards.append(
        lambda: flip_a_byte(max(files("*/*"), key=lambda p: p.stat().st_size))
    )
    site.use(server.put("r.bin", CONTENT), server.put("s.bin", "s"))
    assert site.download(cluster) == {"train/r.bin": CONTENT, "train/s.bin": b"s"}
    assert sorted(request.target for request in server.gets) == ["/r.bin", "/r.bin", "/s.bin"]


def test_files_that_workers_finished_are_not_fetched_again(site, server, cluster):
    site.use(server.put("r.bin", CONTENT), server.put("s.bin", "s", script=[404]))
    with pytest.raises(Error, match="404"):
        site.download(cluster)
    assert len(site.download(cluster)) == 2
    assert server.sent == len(CONTENT) + 1
