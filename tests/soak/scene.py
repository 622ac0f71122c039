"""A project at data-v1 with new data waiting, and the checks that must hold after any fault."""

import contextlib
import hashlib
import io
import os
import signal
import subprocess
import time

import boto3

from shardmill import Dataset
from shardmill.cli.main import main
from shardmill.project import STAGES
from tests import projects

PHASES = (*STAGES, "push", "tag")
ROWS = 20_000


def shardmill(root, *args):
    """A command's exit status and output."""
    with contextlib.chdir(root), contextlib.redirect_stdout(io.StringIO()) as out:
        return main(list(args)), out.getvalue()


class Refresh:
    """A refresh in its own process group, which knows the phase that it is in."""

    def __init__(self, root, command=None, env=None):
        self.log = root.parent.parent / f"refresh-{time.monotonic_ns()}.log"
        with self.log.open("wb") as log:
            options = {"stdout": log, "stderr": log, "env": {**os.environ, **(env or {})}}
            self.process = (
                subprocess.Popen(command, cwd=root, start_new_session=True, **options)
                if command
                else projects.start_refresh(root, **options)
            )
        self.root, self.phase, self.started = root, None, {}

    def wait_for(self, condition):
        """Whether the condition came true before the refresh ended."""
        deadline = time.monotonic() + 300
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"the refresh hangs in {self.phase}"
            self._look()
            if condition():
                return True
            time.sleep(0.02)
        return False

    def _look(self):
        if (step := projects.step_of(self.root)) in PHASES:
            self.phase = step
            self.started.setdefault(step, time.monotonic())

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def finish(self):
        try:
            self.wait_for(lambda: False)
        finally:
            self.signal(signal.SIGKILL)
        return self.process.wait()


class Scene:
    def __init__(self, folder, proxy):
        self.folder, self.proxy = folder, proxy
        self.s3 = boto3.client("s3")
        self.s3.create_bucket(Bucket="soak")
        self._template = folder / "template"
        root = self._template / "project"
        entries = [{"url": "raw"}, {"url": "s3://soak/in/"}]
        first = projects.write_rows(folder / "0.csv", range(ROWS, 2 * ROWS))
        self._upload(folder / "0.csv", "in/0.csv")
        projects.make_project(
            root,
            rows=ROWS,
            remote="../../remote",
            sources={"train": entries},
            shuffle={"shard_size": "200kB"},
            runtime={"memory": "1MB"},
        )
        first += projects.write_rows(root / "raw" / "a.csv", range(ROWS))
        assert Refresh(root).finish() == 0

        added = projects.write_rows(root / "raw" / "b.csv", range(2 * ROWS, 3 * ROWS))
        self.downloads = {}
        for number, key in enumerate(["in/1.csv", "web.csv"], 3):
            added += projects.write_rows(
                folder / "new.csv", range(number * ROWS, (number + 1) * ROWS)
            )
            self.downloads[key] = self._upload(folder / "new.csv", key)
        entries.append({"url": f"{proxy.url}/soak/web.csv"})
        projects.set_params(root, sources={"train": entries})
        self.allowed = [sorted(first), sorted(first + added)]

        reference = Refresh(root := self.copy(folder / "reference"))
        assert reference.finish() == 0, reference.log.read_text()
        ends = [*reference.started.values(), time.monotonic()]
        self.seconds = {phase: ends[n + 1] - ends[n] for n, phase in enumerate(reference.started)}
        self.revision = Dataset(root, rev="data-v2").revision

    def _upload(self, path, key):
        self.s3.put_object(Bucket="soak", Key=key, Body=path.read_bytes(), ACL="public-read")
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def copy(self, folder):
        folder.mkdir(exist_ok=True)
        subprocess.run(["cp", "-a", f"{self._template}/.", folder], check=True)
        return folder / "project"

    def check_revisions(self, root, also=()):
        tags = projects.tags(root)
        assert sorted(projects.texts(root, tags[0])) == self.allowed[0]
        for rev in [*tags[1:], None]:
            assert sorted(projects.texts(root, rev)) in [*self.allowed, *also], f"{rev} is wrong"

    def check_recovery(self, root, also=(), every_tag_pushed=True):
        """Revisions are whole, and a rerun gives the undisturbed bytes and leaves nothing."""
        self.check_revisions(root, also)
        stored = " ".join(str(path) for path in (root / ".shardmill" / "store").rglob("*"))
        finished = [key for key, digest in self.downloads.items() if digest[2:] in stored]
        self.proxy.requests.clear()
        rerun = Refresh(root)
        assert rerun.finish() == 0, rerun.log.read_text()
        for method, path, size in self.proxy.requests:
            again = method == "GET" and size > 1000 and path.removeprefix("/soak/") in finished
            assert not again, f"{path} was downloaded again"
        assert Dataset(root, rev=projects.tags(root)[-1]).revision == self.revision
        assert also or projects.tags(root) == ["data-v1", "data-v2"]
        self.check_revisions(root, also)
        for where in (["--all"], ["--remote", "--all"] if every_tag_pushed else ["--remote"]):
            status, output = shardmill(root, "verify", *where)
            assert status == 0, output
        assert not (litter := _litter(root)), litter
        assert not (dirty := projects.git(root, "status", "--porcelain", "--", ":!raw")), dirty


def _litter(root):
    found = [path for path in (root / ".shardmill" / "work").rglob("*") if path.is_file()]
    for pattern in ("*.tmp", "*.shardmill-tmp", "*.part*", ".git/**/*.lock"):
        found += root.rglob(pattern)
    return found
