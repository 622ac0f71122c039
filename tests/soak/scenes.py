"""The paths that a refresh can take, each as a scene."""

import asyncio
import os
import shutil
import socket
from functools import partial
from typing import ClassVar

from tests import projects
from tests.projects import git
from tests.soak.network import prefect_server
from tests.soak.processes import FORK, Refresh, leave_the_group, refresh
from tests.soak.scene import Scene, rows_of
from tests.team import copies


class Local(Scene):
    """Local, S3 and HTTP sources. One file is edited, one deleted, and three are new."""

    size, sections = 100, {}

    def prepare(self, root):
        def block(number, *categories):
            return rows_of(range(number * self.size, (number + 1) * self.size), *categories)

        entries = [{"url": f"s3://{self.bucket}/in/"}]
        self.make_project(root, entries, **self.sections)
        for number, name in enumerate(["raw/a.csv", "raw/gone.csv", "in/0.csv"]):
            self.write(root, name, block(number))
        self.publish(root)
        self.write(root, "raw/a.csv", block(0)[1:])
        (root / "raw/gone.csv").unlink()
        del self.files["raw/gone.csv"]
        for number, name in enumerate(["raw/b.csv", "in/1.csv", "web.csv"], 3):
            self.write(root, name, block(number, ("new", "odd")))
        entries.append({"url": f"{self.proxy.url}/{self.bucket}/web.csv"})
        projects.set_params(root, sources={"train": [{"url": "raw"}, *entries]})


class Large(Local):
    """The rows do not fit the budget, and each step takes long enough to be hit at random."""

    size, sections = 10_000, {"shuffle": {"shard_size": "200kB"}, "runtime": {"memory": "1MB"}}


class Pushed(Local):
    is_on_s3 = True


class Mapped(Local):
    """Rows go through steps. The first has the files that stay in its cache."""

    tokenizer = "letters.json"
    sections: ClassVar = {
        "rows": {
            "steps": [{"map": "prep:twice", "cache": True}, {"where": "category <> 'even'"}],
            "dedup": True,
        }
    }

    def prepare(self, root):
        root.mkdir(parents=True)
        (root / "prep.py").write_text(
            "def twice(row):\n    return [row, row, {**row, 'text': row['text'].upper()}]\n"
        )
        super().prepare(root)

    def rows(self):
        kept = (row for row in super().rows() if row[1] != "even")
        return sorted((t, category) for text, category in kept for t in (text, text.upper()))


class Packed(Scene):
    """An entry of over 1,000 files. One pack loses a file and has one edited, and one is new."""

    def prepare(self, root):
        self.publish_packs(root)
        (root / "raw/1000.csv").unlink()
        del self.files["raw/1000.csv"]
        self.edit_and_add(root)

    def publish_packs(self, root):
        self.make_project(root)
        for numbers in (range(1000), range(1000, 1010)):
            self.write_each(root, numbers)
            self.publish(root)
        assert any(root.glob("data/downloads/.packs/*"))

    def edit_and_add(self, root):
        self.write(root, "raw/1001.csv", rows_of([2000, 2001]))
        self.write(root, "raw/b.csv", rows_of(range(3000, 3050), ("new",)))
        self.write_each(root, range(1010, 1020))

    def write_each(self, root, numbers):
        for number in numbers:
            self.write(root, f"raw/{number}.csv", rows_of([number]))


class PackedRemoteOnly(Packed):
    """A fresh clone edits a file, and so needs the rest of its pack from the remote."""

    is_on_s3, keeps_data = True, False
    work = partial(refresh, remote_only=True)

    def prepare(self, root):
        self.publish_packs(first := root.with_name("first"))
        git(root.parent, "clone", "-q", "first", "project")
        git(root, "remote", "remove", "origin")
        shutil.rmtree(first)
        self.edit_and_add(root)


class Derived(Scene):
    """A `dataset` source, whose parent has a new revision and keeps its files on the remote."""

    is_on_s3 = True

    def prepare(self, root):
        self.make_project(first := root.with_name("first"))
        self.write(first, "raw/a.csv", rows_of(range(100)))
        self.write(first, "raw/gone.csv", rows_of(range(100, 200)))
        Refresh(first, refresh).succeed()
        git(root.parent, "clone", "-q", "first", "parent")
        self.make_project(root)
        entry = {"dataset": "../parent", "where": "category <> 'even'"}
        projects.set_params(root, sources={"train": [entry]})
        self.publish(root)

        (first / "raw/gone.csv").unlink()
        del self.files["raw/gone.csv"]
        self.write(first, "raw/b.csv", rows_of(range(200, 300), ("new", "even")))
        Refresh(first, refresh).succeed()
        git(root.with_name("parent"), "pull", "-q", "--tags")
        shutil.rmtree(first)

    def rows(self):
        return [row for row in super().rows() if row[1] != "even"]


class Growing(Scene):
    """A local and a remote log gain records, and half of one more."""

    def prepare(self, root):
        self.make_project(root)
        entries = [{"url": u, "grows": True} for u in ("raw", f"s3://{self.bucket}/log.csv")]
        projects.set_params(root, sources={"train": entries})
        for count in (100, 110, 130):
            for first, name in enumerate(["raw/b.csv", "log.csv"]):
                self.write(root, name, rows_of(range(first, 2 * count, 2)), tail=b'"row\n')
            if count < 130:
                self.publish(root)


class RemoteOnly(Scene):
    """A fresh clone adds to a revision whose files it does not have."""

    is_on_s3, keeps_data, tokenizer = True, False, "letters.json"
    work = partial(refresh, remote_only=True)

    def prepare(self, root):
        first = root.with_name("first")
        self.make_project(first, [{"url": f"s3://{self.bucket}/in/"}], rows={"dedup": True})
        self.write(first, "in/0.csv", rows_of(range(100)))
        self.write(first, "in/1.csv", rows_of(range(100, 200)))
        self.write(first, "raw/a.csv", rows_of(range(400, 410)))
        self.publish(first)
        git(root.parent, "clone", "-q", "first", "project")
        git(root, "remote", "remove", "origin")
        shutil.rmtree(first)
        self.write(root, "in/1.csv", rows_of(range(101, 200)))
        self.write(root, "in/2.csv", rows_of(range(200, 300), ("new",)))
        self.write(root, "raw/b.csv", rows_of(range(90, 101)) + rows_of(range(300, 320)))

    def rows(self):
        return sorted(set(super().rows()))


class Cluster(RemoteOnly):
    """Two Dask workers read the sources and write to the remote, under a Prefect server."""

    def prepare(self, root):
        super().prepare(root)
        server = self.stack.enter_context(prefect_server())
        self.work = partial(refresh, server=server, remote_only=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
        self._folder, self._members = root.parent.with_name("dask"), {}
        self.stack.callback(lambda: [self.kill(name) for name in list(self._members)])
        cluster = {"address": self._address, "exchange": f"s3://{self.bucket}/exchange"}
        projects.set_params(root, runtime={"cluster": cluster})

    def start(self, root, point=None, action=None):
        for name in {"scheduler", "a", "b"} - self._members.keys():
            process = FORK.Process(target=_dask, args=(name, self._address, self._folder / name))
            process.start()
            self._members[name] = process
        return super().start(root, point, action)

    def kill(self, name):
        (process := self._members.pop(name)).kill()  # which may have ended with the scheduler
        process.join()


def _dask(name, address, folder):
    from distributed import Scheduler, Worker

    async def serve():
        own = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        if name == "scheduler":
            member = Scheduler(port=int(address.rpartition(":")[2]), **own)
        else:
            member = Worker(address, nthreads=1, local_directory=folder, **own)
        await (await member).finished()

    leave_the_group()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    asyncio.run(serve())


class Team(Scene):
    """A copy that is behind pulls, and publishes a file of its own. DVC tracks raw/."""

    work = partial(refresh, pull=True, push_tag=True)

    def prepare(self, root):
        self.make_project(other := root.with_name("other"))
        for number, name in enumerate(["raw/a.csv", "raw/gone.csv"]):
            self.write(other, name, rows_of(range(100 * number, 100 * number + 100)))
        copies.add_raw_to_dvc(other)
        self.publish(other)
        git(
            copies.clone(copies.share(other), root.name),
            "remote",
            "set-url",
            "origin",
            "../origin.git",
        )
        self.publish(root, pull=True)

        self.write(other, "raw/a.csv", rows_of(range(99)))
        self.write(other, "raw/c.csv", rows_of(range(200, 300)))
        (other / "raw/gone.csv").unlink()
        del self.files["raw/gone.csv"]
        self.publish(other, push_tag=True)
        git(other, "push", "-q")
        copies.fetch(root)
        self.write(root, "raw/b.csv", rows_of(range(300, 400), ("new",)))

    def check_tidy(self, root):
        super().check_tidy(root)
        tags = {git(place, "show-ref", "--tags") for place in (root, root.parent / "origin.git")}
        assert len(tags) == 1, tags
        assert copies.recorded_raw(root) == copies.raw_files(root)
