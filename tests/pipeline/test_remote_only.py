"""`refresh --remote-only`, held against a refresh that keeps everything."""

import csv
import hashlib
import io
import json
import random

import boto3
import pytest

from tests.projects import COLUMNS, git, make_project, publish, set_params, texts
from tests.soak.network import s3_behind_proxy

SECTIONS = {
    "plain": {"shuffle": {"generation_size": "6KB"}},
    "dedup": {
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
    folders = ["data", ".dvc/cache", ".shardmill/store/sha256", ".shardmill/work"]
    found = [p for folder in folders for p in (root / folder).rglob("*") if p.is_file()]
    found += root.glob(".shardmill/built/*/*/*")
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
        set_params(root, sources={"train": [{"url": "s3://team/in"}]}, **SECTIONS[sections])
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
    if sections == "plain":
        lines = (line for content in files.values() for line in content.decode().splitlines()[1:])
        assert sorted(texts(root)) == sorted(line.partition(",")[0] for line in lines)
