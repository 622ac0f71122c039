"""The writers other than a refresh: `build`, `dvc repro` and `gc`, alone and two at once."""

import signal
import time
from functools import partial
from random import Random

import pyarrow as pa

from shardmill import Error, build
from shardmill.cli.main import main
from tests import projects
from tests.soak.injection import SHORT_BYTES
from tests.soak.plain_dvc import repro
from tests.soak.processes import Refresh, refresh
from tests.soak.scene import Scene, rows_of

_OLD_TABLE, _NEW_TABLE = rows_of(range(100)), rows_of(range(1, 110))
_DVCS_OWN_FILES = ("RWLock-file", "dvc.lock", "join() argument")


def call_build(root, rows=_NEW_TABLE):
    table = pa.table(dict(zip(("text", "category"), zip(*rows, strict=True), strict=True)))
    sections = {"shuffle": {"shards": 2}, "gates": {"max_row_drop": None}}
    build([table, root / "raw/files"], root, columns=projects.COLUMNS, **sections)


def _command(root, *words):
    if main(list(words)):
        raise Error(f"`shardmill {' '.join(words)}` failed")


def gc(root):
    _command(root, "gc", "--yes", "--remote")


def _build_and_publish(root, rows=_NEW_TABLE):
    call_build(root, rows)
    if "remote" not in (config := (root / ".dvc/config").read_text()):
        remote = "[core]\n    remote = store\n"
        config = config.replace("[core]\n", remote) + "['remote \"store\"']\nurl = ../../remote\n"
        (root / ".dvc/config").write_text(config)
    refresh(root)


class Build(Scene):
    """A project that `build` made. Its table and a file have changed, and another file is new.

    The new file was once built and pushed, and never committed, so there is garbage too.
    """

    work = staticmethod(call_build)
    successors = (call_build, repro, gc, refresh)

    def prepare(self, root):
        (root / "raw/files").mkdir(parents=True)
        self.files["table"] = _OLD_TABLE
        self.write(root, "raw/files/a.csv", rows_of(range(200, 300)))
        Refresh(root, partial(_build_and_publish, rows=_OLD_TABLE)).succeed()
        self.allowed.append(self.rows())
        self.write(root, "raw/files/b.csv", rows_of(range(300, 400)))
        Refresh(root, partial(call_build, rows=_OLD_TABLE)).succeed()
        projects.run(root, "dvc", "push")
        projects.git(root, "checkout", "--", ".")
        projects.run(root, "dvc", "checkout", "--force")
        self.write(root, "raw/files/a.csv", rows_of(range(201, 300)))
        self.allowed.append(self.rows())  # all that the other writers see
        self.files["table"] = _NEW_TABLE

    def conclude(self, root):
        Refresh(root, _build_and_publish).succeed()

    def check_revisions(self, root, also=()):
        """Before the first tag there is nothing that must be readable."""
        return super().check_revisions(root, also) if projects.tags(root) else None

    def check_recovery(self, root, also=()):
        self.check_revisions(root)
        self.conclude(root)
        assert self.check_revisions(root) == (self.revision, self.expected)
        # A refresh may have published the new table before `build` could note its digest.
        if not projects.git(root, "diff", "-I", "parquet: sha256:", "params.yaml"):
            projects.git(root, "checkout", "params.yaml")
        self.check_tidy(root)

    def follow_with(self, successor, root):
        Refresh(root, successor).succeed()
        if successor is call_build:
            assert self.read(root) == self.expected
        elif successor is not gc:
            assert self.read(root) in self.allowed[-2:], "the new file is missing"


class FirstBuild(Build):
    """The folder is no project yet."""

    successors = (call_build,)

    def prepare(self, root):
        (root / "raw/files").mkdir(parents=True)
        self.files["table"] = _NEW_TABLE
        self.write(root, "raw/files/a.csv", rows_of(range(200, 300)))

    def check_revisions(self, root, also=()):
        return super().check_revisions(root, also) if (root / ".git").exists() else None


class Repro(Build):
    work = staticmethod(repro)

    def read(self, root, rev=None):
        """Readers may refuse a dvc.lock that DVC has cut short, until the next writer comes."""
        try:
            return super().read(root, rev)
        except Error:
            assert (root / "dvc.lock").stat().st_size <= SHORT_BYTES
            return super().read(root, projects.tags(root)[-1])

    def check_tidy(self, root):
        """DVC's temporary files can outlast all signs of its kill, and then only `gc` looks."""
        if any(root.rglob("*.tmp")):
            Refresh(root, gc).succeed()
        super().check_tidy(root)


class Gc(Build):
    work = staticmethod(gc)


class Refreshed(Build):
    work = staticmethod(refresh)


SCENES = (FirstBuild, Build, Repro, Gc, Refreshed)


def _mend_dvcs_own_files(root):
    """Plain DVC cannot get past a file that it cut short itself. The docs give this remedy."""
    again = Refresh(root, repro)
    if again.finish():
        assert any(words in again.log for words in _DVCS_OWN_FILES), again.log
        Refresh(root, _init).succeed()
        return " and init"
    return ""


def _init(root):
    _command(root, "init", ".")


def _described(process):
    return process.changes[0] if process.changes else "after the end"


def and_next(action, scene, folder, point):
    """Whichever writer comes after the disturbed one must succeed."""
    successor, remedy = Random(f"{action}:{point}").choice(scene.successors), ""
    first = scene.start(root := scene.copy(folder), point, action)
    first.finish()
    scene.check_revisions(root)
    if scene.work is repro and successor is repro:
        remedy = _mend_dvcs_own_files(root)
    scene.follow_with(successor, root)
    scene.check_recovery(root)
    return f"{_described(first)}, then {successor.__name__}{remedy}"


def two_writers(scene, folder, point):
    """A second writer comes while the first is paused. The first then goes on, or is killed."""
    random = Random(f"{type(scene).__name__}:{point}")
    other, is_killed = random.choice(scene.successors), random.random() < 0.25
    first = scene.start(root := scene.copy(folder), point, "pause")
    first.wait_for(first.is_paused)
    second = Refresh(root, other)
    deadline = time.monotonic() + random.choice([0.5, 2, 5])  # less and more than each waits
    second.wait_for(lambda: time.monotonic() > deadline)
    if is_killed:
        first.signal(signal.SIGKILL)
    outcomes = [(scene.work, first, first.finish()), (other, second, second.finish())]

    for work, process, status in outcomes[is_killed:]:
        assert status == 0 or work is not call_build, process.log
    assert is_killed or any(status == 0 for *_, status in outcomes), first.log + second.log
    scene.check_recovery(root)
    fate = "killed" if is_killed else f"status {outcomes[0][2]}"
    return f"{_described(first)}, {fate}; {other.__name__}, status {outcomes[1][2]}"
