"""A project that only downloads and verifies."""

import hashlib
import random
import shutil

from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import local_runner, run_stage
from shardmill.project import SOURCES_LOCK
from shardmill.sources.fetch import forecast, update_sources
from shardmill.sources.pins.changes import changes_of
from shardmill.sources.plan import Update, plan_sources
from tests.building import write_params, write_raw


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def flip_a_byte(path):
    """Damage a file in place, as an editor would."""
    mode = path.stat().st_mode
    path.chmod(0o644)
    with path.open("r+b") as file:
        first = file.read(1)
        file.seek(0)
        file.write(bytes([first[0] ^ 1]))
    path.chmod(mode)


class Site:
    def __init__(self, root):
        self.root = root
        self.project = write_params(root)

    def use(self, *entries, runtime=None, **splits):
        """Make these the entries of train. Text stands for a `url`."""
        splits = {"train": entries, **splits} if entries else splits
        sources = {
            split: [{"url": entry} if isinstance(entry, str) else entry for entry in given]
            for split, given in splits.items()
        }
        write_params(self.root, sources=sources, runtime=runtime or {})
        return self

    def write(self, files):
        write_raw(self.root, files)
        return self

    @property
    def params(self):
        return load_params(self.project)

    def run(self, stage, runner=None):
        return run_stage(stage, self.project, self.params, runner).summary()

    def download(self, runner=None):
        """Run both stages, and return the content of each file by `split/name`."""
        self.run("download", runner)
        self.run("checksum", runner)
        folder = self.root / "data/downloads"
        files = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

    def look_again(self, dry_run=False, **options):
        project, update = self.project, Update(**options)
        if dry_run:
            return changes_of(forecast(plan_sources(project, self.params, update)))
        return changes_of(update_sources(project, self.params, update, local_runner(project)))

    @property
    def pins(self):
        return SourcesLock.load(self.project / SOURCES_LOCK).by_path()

    @property
    def generations(self):
        return {name: pin.generation for name, pin in self.pins.items()}

    @property
    def lock_bytes(self):
        return (self.root / "sources.lock").read_bytes()

    def tree(self):
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in self.root.rglob("*")
            if path.is_file()
        }

    def litter(self):
        patterns = ("partial/*", "incoming/*", "*.shardmill-tmp")
        return [path for pattern in patterns for path in self.root.rglob(pattern)]

    def lose(self, *folders):
        for folder in folders:
            shutil.rmtree(self.root / folder)
