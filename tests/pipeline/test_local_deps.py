import os

from shardmill.pipeline.dvc_repo.local_deps import measure
from shardmill.pipeline.dvc_repo.repository import open_repo
from shardmill.project import Project
from tests.building import write_raw
from tests.projects import make_project


def test_a_folder_gets_the_address_that_dvc_gives_it(tmp_path):
    root = make_project(tmp_path / "project")
    names = ["a b/é.txt", "a/.hidden", "a.b/c", "a/skip.tmp", "left/out.txt", "a/.git/x", "Z", "a-"]
    write_raw(root, {name: f"{name}\r\n" for name in names})
    (root / "raw/empty").mkdir()
    os.symlink("a.csv", root / "raw/link.csv")
    os.symlink("a", root / "raw/linked")
    with (root / ".dvcignore").open("a") as ignored:
        ignored.write("*.tmp\n/raw/left/\n")
    with open_repo(Project(root)) as repo:
        [dep] = [d for d in repo.stage.load_one("dvc.yaml", "download").deps if d.def_path == "raw"]
        measured = measure(dep, lambda path, status: None)
        dep.save()
        assert measured == (dep.hash_info.value, dep.meta.size, dep.meta.nfiles)
