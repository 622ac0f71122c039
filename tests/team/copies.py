"""Copies of one project that share a Git remote and a DVC remote."""

import yaml

from shardmill.formats.dvc_files import object_key
from shardmill.maintenance.pull import pull
from shardmill.project import BUILD_RECORDS, Project
from tests.projects import git, publish, run


def share(root):
    """Give the project at `root` a Git remote beside it."""
    git(root, "branch", "-M", "main")
    git(root.parent, "init", "-q", "--bare", "-b", "main", "origin.git")
    git(root, "remote", "add", "origin", "../origin.git")
    git(root, "push", "-q", "--tags", "-u", "origin", "main")
    return root


def clone(root, name="second"):
    git(root.parent, "clone", "-q", "origin.git", name)
    return root.parent / name


def fetch(root):
    git(root, "pull", "-q", "--ff-only", "--tags")


def catch_up(root):
    fetch(root)
    return pull(Project(root))


def hand_in(root, **request):
    outcome = publish(root, push_tag=True, **request)
    git(root, "push", "-q")
    return outcome


def merge(root, branch, keep="HEAD"):
    """As docs/team.md says."""
    run(root, "git", "merge", "--no-commit", "--no-ff", branch, check=False)
    added = [path.name for path in root.glob("?*.dvc")]
    git(root, "checkout", keep, "--", *BUILD_RECORDS, *added)
    git(root, "commit", "-q", "--no-edit")


def raw_files(root):
    paths = (path for path in (root / "raw").rglob("*") if path.is_file())
    return {str(path.relative_to(root / "raw")): path.read_bytes() for path in paths}


def add_raw_to_dvc(root):
    git(root, "rm", "-q", "--cached", "raw/.gitkeep")
    run(root, "dvc", "add", "raw")
    git(root, "add", "raw.dvc", ".gitignore")
    git(root, "commit", "-qm", "Track raw/ with DVC")


def recorded_raw(root):
    """The files that the committed raw.dvc names, as the DVC remote has them."""

    def read(address):
        return (root.parent / "remote" / object_key(address)).read_bytes()

    [out] = yaml.safe_load(git(root, "show", "HEAD:raw.dvc"))["outs"]
    return {file["relpath"]: read(file["md5"]) for file in yaml.safe_load(read(out["md5"]))}
