"""A project with a change waiting, and the checks that must hold after any fault."""

import contextlib
import hashlib
import io
import subprocess
import time
from functools import cache, partial

import boto3
from tokenizers import Tokenizer
from tokenizers.models import BPE

from shardmill import Dataset
from shardmill.cli.main import main
from tests import projects
from tests.soak.oracle import revision_at
from tests.soak.processes import Refresh, refresh


def shardmill(root, *args):
    """A command's exit status and output."""
    with contextlib.chdir(root), contextlib.redirect_stdout(io.StringIO()) as out:
        return main(list(args)), out.getvalue()


def rows_of(numbers, categories=("odd", "even")):
    return [(f"row {n} {'x' * (n % 40)}.", categories[n % len(categories)]) for n in numbers]


def as_csv(rows):
    return "".join(f"{a},{b}\n" for a, b in [("text", "category"), *rows]).encode()


class Scene:
    """A subclass's `prepare` publishes a revision, and then changes the sources.

    `files` has the rows that each source file should give, and `allowed` what a tag may hold.
    """

    is_on_s3 = False  # the DVC remote
    keeps_data = True
    tokenizer = "bytes"
    work = staticmethod(refresh)

    def __init__(self, folder, proxy, stack):
        self.proxy, self.stack, self.s3 = proxy, stack, boto3.client("s3")
        self.bucket = f"{type(self).__name__.lower()}-scene"
        self.s3.create_bucket(Bucket=self.bucket)
        self.files, self.allowed, self.downloads = {}, [], {}
        self._template = folder / f"{self.bucket}-template"
        self.prepare(self._template / "project")
        self.expected = self.rows()
        self.allowed.append(self.expected)
        self._objects = set(self._keys())

        reference = self.start(root := self.copy(folder / f"{self.bucket}-reference")).succeed()
        self.changes, self.requests = len(reference.changes), len(proxy.requests)
        print(f"{type(self).__name__}: {self.changes} changes, {self.requests} requests")
        ends = [*reference.started.values(), time.monotonic()]
        self.seconds = {phase: ends[n + 1] - ends[n] for n, phase in enumerate(reference.started)}
        self.conclude(root)
        self.tags = projects.tags(root)
        self.revision, rows = self._revision_at(root, self.tags[-1])
        assert rows == self.expected

    def prepare(self, root):
        raise NotImplementedError

    def conclude(self, root):
        """Publish what the work has left, unless the work is a refresh."""

    def make_project(self, root, sources=(), **sections):
        projects.make_project(
            root,
            remote=f"s3://{self.bucket}/remote" if self.is_on_s3 else "../../remote",
            sources={"train": [{"url": "raw"}, *sources]},
            columns={
                "text": {"type": "text", "tokenizer": self.tokenizer},
                "category": {"type": "label"},
            },
            gates={"max_row_drop": None},
        )
        projects.set_params(root, **{"shuffle": {"shards": 2}, **sections})
        (root / "raw/a.csv").unlink()
        if self.tokenizer != "bytes":  # a file to pin, which gives the same ids
            letters = Tokenizer(BPE({chr(n): n for n in range(128)}, merges=[]))
            letters.save(str(root / self.tokenizer))
            projects.git(root, "add", self.tokenizer)
            projects.git(root, "commit", "-qm", "Add a tokenizer", self.tokenizer)
        if self.is_on_s3:  # so that a stall is soon given up
            with (root / ".dvc/config").open("a") as config:
                config.write("read_timeout = 3\n")

    def write(self, root, name, rows, tail=b""):
        """A file of raw/, or else an object of the bucket."""
        self.files[name], content = rows, as_csv(rows) + tail
        if name.startswith("raw/"):
            (root / name).unlink(missing_ok=True)
            (root / name).write_bytes(content)
        else:
            self.s3.put_object(Bucket=self.bucket, Key=name, Body=content, ACL="public-read")
            self.downloads[f"/{self.bucket}/{name}"] = hashlib.md5(content).hexdigest()

    def publish(self, root, **request):
        Refresh(root, partial(refresh, **request)).succeed()
        self.allowed.append(self.rows())

    def rows(self):
        return sorted(row for rows in self.files.values() for row in rows)

    def copy(self, folder):
        """The scene afresh. Its bucket is put back too, so only one copy is in use at a time."""
        folder.mkdir(exist_ok=True)
        subprocess.run(["cp", "-a", f"{self._template}/.", folder], check=True)
        if extra := [{"Key": key} for key in self._keys() if key not in self._objects]:
            self.s3.delete_objects(Bucket=self.bucket, Delete={"Objects": extra})
        self.proxy.requests.clear()
        return folder / "project"

    def start(self, root, point=None, action=None):
        return Refresh(root, self.work, point, action)

    def _keys(self):
        return [o["Key"] for o in self.s3.list_objects_v2(Bucket=self.bucket).get("Contents", ())]

    def _read(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def _revision_at(self, root, tag):
        if self.is_on_s3:
            return revision_at(root, tag, cache(lambda key: self._read(f"remote/{key}")))
        return revision_at(root, tag, lambda key: (root.parent / "remote" / key).read_bytes())

    def check_revisions(self, root, also=()):
        """Each tag holds allowed rows, and so does the folder's latest build. Returns the last."""
        for tag in projects.tags(root):
            found = self._revision_at(root, tag)
            assert found[1] in [*self.allowed, *also], tag
        assert self.read(root) in [*self.allowed, *also], "the latest build is wrong"
        return found

    def read(self, root, rev=None):
        data = Dataset(root, rev=rev, cache_dir=root.parent / "reader")
        classes, rows = data.classes["category"], data.to_arrow().to_pylist()
        return sorted((bytes(row["text"]).decode(), classes[row["category"]]) for row in rows)

    def check_recovery(self, root, also=()):
        """Revisions are whole, and a rerun gives the undisturbed bytes and leaves nothing."""
        self.check_revisions(root, also)
        stored = " ".join(str(path) for path in (root / ".shardmill" / "store").rglob("*"))
        finished = [path for path, digest in self.downloads.items() if digest[2:] in stored]
        self.proxy.requests.clear()
        self.start(root).succeed()
        for method, path, size in self.proxy.requests:
            assert not (method == "GET" and size > 1000 and path in finished), f"{path} came again"
        assert self.check_revisions(root, also) == (self.revision, self.expected)
        assert also or projects.tags(root) == self.tags
        self.check_tidy(root)

    def check_tidy(self, root):
        if self.keeps_data:
            status, output = shardmill(root, "verify")
            assert status == 0, output
        litter = [path for path in (root / ".shardmill" / "work").rglob("*") if path.is_file()]
        for pattern in ("*.tmp", "*.shardmill-tmp", "*.part*", ".git/**/*.lock"):
            litter += root.rglob(pattern)
        assert not litter, litter
        assert not (dirty := projects.git(root, "status", "--porcelain", "--", ":!raw")), dirty
