"""`refresh --remote-only`, held against a refresh that keeps everything."""

import csv
import errno
import hashlib
import io
import json
import os
import random
import signal
import zipfile

import boto3
import pytest

from shardmill import Error
from shardmill.content.tier import Tier
from shardmill.project import Project
from shardmill.publishing.preview import preview
from shardmill.publishing.refresh import Request
from shardmill.shards import gather
from shardmill.shards.writer import write_shard
from shardmill.storage import retry
from tests.projects import (
    COLUMNS,
    git,
    make_project,
    publish,
    records,
    set_params,
    start_refresh,
    tags,
    texts,
    wait_for,
    write_rows,
)
from tests.soak.network import s3_behind_proxy

SECTIONS = {
    "grows": {
        "sources": {"train": [{"url": "s3://team/in", "grows": True}]},
        "shuffle": {"generation_size": "6KB"},
    },
    "dedup": {
        "sources": {"train": [{"url": "s3://team/in"}]},
        "columns": {**COLUMNS, "text": {**COLUMNS["text"], "max_length": "p90"}},
        "rows": {"dedup": True, "holdout": {"fraction": 0.2, "by": "text"}},
    },
}


@pytest.fixture
def proxy(monkeypatch):
    with s3_behind_proxy() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.s3 = boto3.client("s3")
        proxy.s3.create_bucket(Bucket="team")
        yield proxy
        empty(proxy.s3)


def empty(s3):
    for item in s3.list_objects_v2(Bucket="team").get("Contents", ()):
        s3.delete_object(Bucket="team", Key=item["Key"])
    s3.delete_bucket(Bucket="team")


class Runners:
    """A Git remote, and a new machine for each refresh."""

    def __init__(self, first, monkeypatch):
        self.folder, self.count, self._monkeypatch = first.parent, 0, monkeypatch
        git(first, "add", "--all", "--", ".", ":!raw/*.csv")
        git(first, "commit", "--allow-empty", "-m", "Start")
        git(self.folder, "clone", "--bare", first, "origin.git")

    def clone(self):
        self.count += 1
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(self.folder / f"cache-{self.count}"))
        git(self.folder, "clone", "origin.git", root := self.folder / f"runner-{self.count}")
        return root

    def refresh(self, root, **request):
        outcome = publish(root, remote_only=True, push_tag=True, **request)
        git(root, "push")
        return outcome


def csv_of(numbers, header=True):
    rows = [(f"row {n} {'x' * (n % 40)}.", f"class {n % 3}") for n in numbers]
    csv.writer(text := io.StringIO()).writerows([("text", "category")] * header + rows)
    return text.getvalue().encode()


def objects_in(folder):
    paths = (folder / "files" / "md5").glob("*/[!.]*")
    return {path.parent.name + path.name: path for path in paths}


def assert_sound(remote):
    """Every object is what its name says, and every listing's files are there."""
    objects = objects_in(remote)
    for address, path in objects.items():
        assert hashlib.md5(path.read_bytes()).hexdigest() == address[:32]
        if address.endswith(".dir"):
            assert {item["md5"] for item in json.loads(path.read_bytes())} <= objects.keys()


def data_left_in(root):
    folders = ["data", ".dvc/cache", ".shardmill/store/files", ".shardmill/work"]
    found = [p for folder in folders for p in (root / folder).rglob("*") if p.is_file()]
    return {path.name for path in found} - {".gitignore", "metrics.json"}


def random_history(chance, steps):
    """Yields what the bucket holds after each change. Files share rows, for dedup to find."""

    def rows(header=True):
        return csv_of(chance.sample(range(600), chance.randint(20, 80)), header)

    files = {f"{n}.csv": rows() for n in range(4)}
    yield files
    changes = ["add", "edit", "append", "delete", *chance.choices(["add", "append"], k=steps - 4)]
    for step, change in enumerate(chance.sample(changes, steps)):
        name = chance.choice(sorted(files))
        if change == "add":
            files[f"new-{step}.csv"] = rows()
        elif change == "edit":
            files[name] = rows()
        elif change == "append":
            files[name] += rows(header=False)
        else:
            del files[name]
        yield files


def mirror(s3, files):
    for item in s3.list_objects_v2(Bucket="team", Prefix="in/").get("Contents", ()):
        s3.delete_object(Bucket="team", Key=item["Key"])
    for name, content in files.items():
        s3.put_object(Bucket="team", Key=f"in/{name}", Body=content)


@pytest.mark.slow
@pytest.mark.parametrize("sections", SECTIONS)
def test_fresh_clones_publish_what_one_full_copy_does(tmp_path, proxy, monkeypatch, sections):
    chance = random.Random(sections)
    full, first = (make_project(tmp_path / n, remote=tmp_path / f"{n}-remote") for n in "ab")
    for root in (full, first):
        (root / "raw/a.csv").unlink()
        set_params(root, **SECTIONS[sections])
    runners = Runners(first, monkeypatch)

    for step, files in enumerate(random_history(chance, steps=5)):
        mirror(proxy.s3, files)
        request = {"accept": True, "compact": step == 4}
        expected = publish(full, **request)
        outcome = runners.refresh(root := runners.clone(), **request)

        assert (outcome.revision, outcome.accepted) == (expected.revision, expected.accepted)
        for name in ("dvc.lock", "sources.lock", "columns.lock", "data/metrics.json"):
            assert (root / name).read_text() == (full / name).read_text()
        assert objects_in(tmp_path / "b-remote").keys() == objects_in(tmp_path / "a-remote").keys()
        assert not data_left_in(root)
        assert not git(root, "status", "--porcelain")
    assert_sound(tmp_path / "b-remote")
    if sections == "grows":
        lines = (line for content in files.values() for line in content.decode().splitlines()[1:])
        assert sorted(texts(root)) == sorted(line.partition(",")[0] for line in lines)


@pytest.mark.slow
def test_a_fresh_clone_fetches_no_source_and_takes_absent_files_as_pinned(
    tmp_path, proxy, monkeypatch
):
    first = make_project(tmp_path / "first", remote="s3://team/dvc")
    set_params(first, sources={"train": [{"url": "raw", "grows": True}, {"url": "more/packed"}]})
    (first / "more/packed").mkdir(parents=True)
    # Only a look into the archive shows that the file beside it is a copy.
    (first / "more/packed/b.csv").write_bytes(csv_of(range(200, 210)))
    with zipfile.ZipFile(first / "more/packed/b.zip", "w") as archive:
        archive.writestr("b.csv", csv_of(range(200, 210)))
    (first / ".gitignore").write_text("/more\n")
    runners = Runners(first, monkeypatch)
    git(first, "remote", "add", "origin", tmp_path / "origin.git")
    git(first, "config", "push.default", "current")
    runners.refresh(first)
    source = hashlib.md5((first / "raw/a.csv").read_bytes()).hexdigest()
    with (first / "raw/a.csv").open("ab") as log:
        log.write(csv_of(range(400, 405), header=False))
    runners.refresh(first)

    def asked(method):
        return "\n".join(path for verb, path, _ in proxy.requests if verb == method)

    proxy.requests.clear()
    head = git(root := runners.clone(), "rev-parse", "HEAD")
    assert preview(Project(root), Request(remote_only=True)).stages == ()
    outcome = runners.refresh(root)
    assert (outcome.published, outcome.pushed_files, outcome.stages) == (False, 0, {})
    assert git(root, "rev-parse", "HEAD") == head
    assert not asked("PUT")
    assert asked("GET").count("/md5/") - asked("GET").count(".dir") == 3  # the three documents

    new = write_rows(root / "raw/c.csv", range(300, 320))
    assert runners.refresh(root).changes.added == ["train/c.csv"]
    assert source[2:] not in asked("GET")
    assert len(found := texts(root)) == 235
    assert set(new) <= set(found)

    # The first copy has fallen behind. What it deletes is its own doing, and c.csv stays.
    git(first, "pull", "origin", git(first, "branch", "--show-current"))
    (first / "raw/a.csv").unlink()
    with pytest.raises(Error, match=r"a\.csv \(200 rows, gone\)"):
        runners.refresh(first)
    assert runners.refresh(first, accept=True).rows == {"train": 30}


@pytest.mark.parametrize(
    "fault", ["outage", "full disk", pytest.param("kill", marks=pytest.mark.slow)]
)
def test_a_fault_leaves_the_last_revision_whole_and_the_next_refresh_finishes(
    tmp_path, proxy, monkeypatch, fault
):
    root = make_project(tmp_path / "project", remote="s3://team/dvc")
    set_params(root, shuffle={"shards": 3})
    publish(root, remote_only=True)
    before, locks = sorted(texts(root)), records(root)
    new = write_rows(root / "raw/b.csv", range(200, 300))
    proxy.requests.clear()

    def sent():
        return [path for verb, path, _ in proxy.requests if verb == "PUT" and "/files/" in path]

    def is_midway():
        """The new download, its listing, verified.json and a shard have been sent."""
        return len(sent()) >= 4

    def no_space(*arguments):
        if is_midway():
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_shard(*arguments)

    with monkeypatch.context() as faulty:
        faulty.setattr(retry, "RETRY_DELAYS_SECONDS", ())
        if fault == "full disk":
            faulty.setattr(gather, "write_shard", no_space)
        else:
            faulty.setattr(proxy, "trouble", lambda: 503 if is_midway() else None)
        if fault == "kill":
            with start_refresh(root, remote_only=True) as refresh:
                wait_for(is_midway)
                os.killpg(refresh.pid, signal.SIGKILL)
        else:
            with pytest.raises((Error, OSError), match=r"503|No space"):
                publish(root, remote_only=True)
            assert records(root) == locks
    assert tags(root) == ["data-v1"]
    assert sorted(texts(root, "data-v1")) == before

    assert publish(root, remote_only=True).tag == "data-v2"
    assert sorted(texts(root)) == sorted(before + new)
    assert not data_left_in(root)
    assert len(sent()) == len(set(sent()))


def test_data_that_finds_no_room_is_read_again_from_the_remote_and_checked(tmp_path, monkeypatch):
    full, small = (make_project(tmp_path / n, remote=tmp_path / f"{n}-remote") for n in "ab")
    for root in (full, small):
        set_params(root, shuffle={"generation_size": "8KB"}, rows={"dedup": True})
        write_rows(root / "raw/b.csv", range(150, 350))
    monkeypatch.setattr(Tier, "has_room", lambda *_: False)
    assert publish(small, remote_only=True).revision == publish(full).revision

    md5 = hashlib.md5((small / "raw/b.csv").read_bytes()).hexdigest()
    (stored := objects_in(tmp_path / "b-remote")[md5]).chmod(0o644)
    stored.write_bytes(stored.read_bytes().replace(b"row 300", b"row 900"))
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", ())
    set_params(small, shuffle={"seed": 1})
    with pytest.raises(Error, match="does not have the MD5 of its name"):
        publish(small, remote_only=True)


def test_it_needs_a_remote(tmp_path):
    with pytest.raises(Error, match="DVC has no default remote"):
        publish(make_project(tmp_path), remote_only=True)
