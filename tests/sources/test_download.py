import pytest

from shardmill.pipeline.steps import local_runner
from shardmill.sources.download import download
from shardmill.sources.fetch import update_sources
from shardmill.sources.listing.lister import Lister
from shardmill.sources.plan import Update


@pytest.mark.parametrize("late", [[], ["b.csv"]])
def test_after_an_update_the_stage_lists_again_only_if_a_local_file_came(site, monkeypatch, late):
    site.write({"a.csv": "aaa"}).use("raw")
    runner, listings, list_files = local_runner(site.project), [], Lister.list_files
    pinning = update_sources(site.project, site.params, Update(), runner)
    site.write(dict.fromkeys(late, "bbb"))
    monkeypatch.setattr(Lister, "list_files", lambda *a: listings.append(1) or list_files(*a))

    downloaded = download(site.project, site.params, runner, pinning)

    assert len(listings) == len(late)
    assert downloaded.lock.by_path() == site.pins
    assert list(site.pins) == [f"train/{name}" for name in ("a.csv", *late)]
