"""The push: what it sends, what it trusts, and the outs that only DVC can send."""

import errno
import hashlib
import inspect
import itertools
import json
import os
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from shardmill import Error
from shardmill.formats.dvc_files import read_addresses
from tests.projects import git, make_project, publish, run, set_params, tags, texts, write_rows
from tests.revisions.files import object_in


def set_flags(root, paths, **flags):
    graph = yaml.safe_load((root / "dvc.yaml").read_text())
    for stage in graph["stages"].values():
        stage["outs"] = [{o: dict(flags)} if o in paths else o for o in stage["outs"]]
    (root / "dvc.yaml").write_text(yaml.safe_dump(graph, sort_keys=False))


@pytest.fixture
def web_remote(root, tmp_path):
    """The folder behind the project's default remote, which is on HTTP, where only DVC pushes."""
    folder = tmp_path / "served"

    class Handler(SimpleHTTPRequestHandler):
        def do_PUT(self):
            content = b""
            while size := int(self.rfile.readline(), 16):
                content += self.rfile.read(size + 2)[:-2]
            (path := Path(self.translate_path(self.path))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        (root / ".dvc/config.local").write_text(
            f"['remote \"store\"']\nurl = {url}\nmethod = PUT\n"
        )
        yield folder
        server.shutdown()


def objects_of(root, out, remote):
    """The paths on `remote` of an out's listing, and of its files."""
    address = read_addresses((root / "dvc.lock").read_bytes(), "dvc.lock")[out]
    listing = json.loads(object_in(root / ".dvc/cache", address).read_bytes())
    return [object_in(remote, md5) for md5 in (address, *(file["md5"] for file in listing))]


def is_whole(path):
    return hashlib.md5(path.read_bytes()).hexdigest() == path.parent.name + path.stem


def test_a_listing_on_the_remote_is_no_proof_of_its_files(root, tmp_path):
    _, lost, cut, *_ = objects = objects_of(root, "data/shards", tmp_path / "remote")
    lost.unlink()
    cut.unlink()
    cut.touch()

    assert publish(root).pushed_files == 2
    assert all(map(is_whole, objects))


def test_an_out_with_push_false_stays_here_and_rules_out_remote_only(tmp_path):
    root = make_project(tmp_path / "project", remote=tmp_path / "remote")
    set_flags(root, ["data/downloads"], push=False)

    with pytest.raises(Error, match="`push: false`.* for data/downloads"):
        publish(root, remote_only=True)
    publish(root)

    assert not any(p.exists() for p in objects_of(root, "data/downloads", tmp_path / "remote"))
    assert all(map(is_whole, objects_of(root, "data/shards", tmp_path / "remote")))


def test_an_out_with_a_remote_of_its_own_goes_there_alone(tmp_path):
    root = make_project(tmp_path / "project", remote=tmp_path / "remote")
    (root / ".dvc/config.local").write_text("['remote \"other\"']\nurl = ../../other\n")
    set_flags(root, ["data/downloads"], remote="other")

    publish(root)

    assert all(map(is_whole, objects_of(root, "data/downloads", tmp_path / "other")))
    assert not any(p.exists() for p in objects_of(root, "data/downloads", tmp_path / "remote"))


def test_a_file_of_two_outs_whose_upload_fails_once_still_arrives(tmp_path, monkeypatch):
    replace, failed, remote = os.replace, [], tmp_path / "remote"

    def fail_once_for_the_manifest(source, target, **options):
        is_pushed = Path(target).is_relative_to(remote)
        if is_pushed and not failed and Path(source).read_bytes() == manifest.read_bytes():
            failed.append(target)
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target, **options)

    root = make_project(tmp_path / "project", remote=tmp_path / "remote", columns={})
    manifest = root / "data/index/manifest.json"  # with no sequence to index, it is the catalog
    monkeypatch.setattr(os, "replace", fail_once_for_the_manifest)
    monkeypatch.setattr("time.sleep", lambda seconds: None)

    assert publish(root).tag == "data-v1"

    assert failed
    assert manifest.read_bytes() == (root / "data/shards/catalog.json").read_bytes()
    assert all(map(is_whole, objects_of(root, "data/index", remote)))
    assert not list(remote.rglob("*tmp"))


def test_a_push_cut_off_while_dvc_lists_the_files_is_completed_by_the_next(
    root, web_remote, monkeypatch
):
    collect = import_module("dvc_data.index.collect")
    list_out, calls = collect._collect_from_index, itertools.count()

    def list_only_the_first(*args, **kwargs):
        if next(calls):
            raise KeyboardInterrupt
        list_out(*args, **kwargs)

    set_params(root, shuffle={"seed": 1})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(collect, "_collect_from_index", list_only_the_first)
        publish(root)

    assert publish(root).tag == "data-v2"
    for out in ("data/shards", "data/index"):
        assert all(map(is_whole, objects_of(root, out, web_remote)))


def test_a_push_by_dvc_that_leaves_files_behind_is_not_tagged(root, web_remote, monkeypatch):
    monkeypatch.setattr("dvc.repo.Repo.push", lambda *args, **kwargs: 0)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    set_params(root, shuffle={"seed": 1})

    with pytest.raises(Error, match=r"nothing was tagged: it still lacks data/"):
        publish(root)

    assert tags(root) == ["data-v1"]


def test_dvc_is_as_it_was_in_a_process_that_has_refreshed(root):
    publish(root)

    modules = (module for name, module in sys.modules.items() if name.startswith("dvc"))
    owners = [*modules, sys.modules["dvc_objects.fs.local"].FsspecLocalFileSystem]
    owners.append(sys.modules["dvc_data.hashfile.cache"].Cache)
    values = (value for owner in owners for value in list(vars(owner).values()))
    functions = (value for value in values if inspect.isfunction(value))
    assert not [function for function in functions if function.__module__.startswith("shardmill")]


@pytest.mark.slow
def test_a_version_aware_remote_gets_each_revision_by_its_paths(tmp_path, s3):
    client, bucket = s3
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    root = make_project(tmp_path / "project", remote=f"s3://{bucket}/data")
    (root / ".dvc/config.local").write_text("['remote \"store\"']\nversion_aware = true\n")
    assert publish(root).tag == "data-v1"
    assert (publish(root).stages, git(root, "status", "--porcelain", "--", ":!raw")) == ({}, "")

    write_rows(root / "raw/b.csv", range(200, 210))
    assert publish(root).tag == "data-v2"

    git(tmp_path, "clone", "-q", "project", clone := tmp_path / "clone")
    shutil.copy(root / ".dvc/config.local", clone / ".dvc")
    run(clone, "dvc", "pull")
    assert texts(clone) == texts(root, "data-v2")
    assert len(texts(root, "data-v1")) == 200
