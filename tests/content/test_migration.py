"""Locks and working stores that earlier releases left. tests/released refreshes whole projects."""

import hashlib
import json
import re
import shutil

from shardmill.content.migration import load_pins, migrate_store
from shardmill.content.store import store_of
from shardmill.project import Project
from shardmill.shards.built import GenerationRecord
from tests.released.conftest import unpack
from tests.sources.sites import Site


def md5s_of_downloads(root):
    folder = root / "data/downloads"
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): hashlib.md5(p.read_bytes()).hexdigest() for p in files}


def test_pins_get_their_md5s_from_the_last_builds_listing(tmp_path):
    root = unpack("chats-0.2.0.tar.xz", tmp_path)
    shutil.rmtree(root / ".shardmill")
    pins = load_pins(Project(root)).by_path()
    assert {name: pin.md5 for name, pin in pins.items()} == md5s_of_downloads(root)


def test_the_downloads_and_generations_of_a_working_store_move_in_without_dvcs_cache(tmp_path):
    project = Project(root := unpack("chats-0.2.0.tar.xz", tmp_path))
    generations = [folder.name for folder in (root / ".shardmill/built").iterdir()]
    shutil.rmtree(root / ".dvc/cache")

    migrate_store(project)

    md5s = {name: pin.md5 for name, pin in load_pins(project).by_path().items()}
    assert md5s == md5s_of_downloads(root)
    assert not store_of(project).lacking(md5s.values())
    assert generations
    for name in generations:
        record = GenerationRecord.open(root / f".shardmill/built/{name}.json", store_of(project))
        assert record.addresses() and not store_of(project).lacking(record.addresses())
    assert not [*root.glob(".shardmill/store/sha256"), *root.glob(".shardmill/built/*/")]


def test_a_lock_gains_md5s_only_with_its_next_change(tmp_path):
    site = Site(tmp_path).write({"a.csv": "aaa"})
    site.download()
    (tmp_path / "sources.lock").write_bytes(old := re.sub(rb',"md5":"\w+"', b"", site.lock_bytes))
    site.lose(".shardmill", "data")

    assert (site.download(), site.lock_bytes) == ({"train/a.csv": b"aaa"}, old)

    site.write({"b.csv": "bbb"}).download()
    pins = json.loads(site.lock_bytes)["splits"]["train"][0]["files"]
    assert {f"train/{pin['name']}": pin["md5"] for pin in pins} == md5s_of_downloads(tmp_path)
