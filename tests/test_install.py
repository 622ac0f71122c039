"""shardmill as installed outside the checkout."""

import json
import os
import site
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.projects import git, prefect_server, run, tags, texts, write_rows  # noqa: F401

CHECKOUT = Path(__file__).parents[1]
TRAIN = """
import json, sys
from importlib.util import find_spec
import shardmill
assert not any(map(find_spec, ["prefect", "dvc", "fastapi"]))
for name in set(shardmill.__all__) - {"build"}:
    getattr(shardmill, name)
data = shardmill.Dataset(sys.argv[1], rev="data-v2", cache_dir="cache")
loader = shardmill.Loader(data, batch_size=500, row_ids=True, transform=dict, num_workers=1)
print(json.dumps([row for batch in loader for row in batch["row_id"].tolist()]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_builds_and_publishes(tmp_path, origin, prefect_server):  # noqa: F811
    """The environment borrows this one's libraries, but not its editable shardmill."""
    run(tmp_path, "git", "clone", "--quiet", CHECKOUT, "clone")
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", "env")
    scripts = tmp_path / "env" / "bin"
    packages = next((tmp_path / "env" / "lib").glob("*/site-packages"))
    package = f"git+file://{tmp_path / 'clone'}"
    if origin == "wheel":
        run(tmp_path, sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone")
        package = next(tmp_path.glob("*.whl"))
        top = {name.split("/")[0] for name in zipfile.ZipFile(package).namelist()}
        assert {name for name in top if not name.endswith(".dist-info")} == {"shardmill"}
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    run(tmp_path, *pip, "install", "--no-deps", package)
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])

    env = {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    where = run(tmp_path, "python", "-c", "import shardmill.tasks as t; print(t.__file__)", env=env)
    assert Path(where.stdout.strip()).is_relative_to(packages)
    run(tmp_path, "shardmill", "init", "project", env=env)
    written = write_rows((root := tmp_path / "project") / "raw" / "a.csv", range(50))
    (root / "tasks.py").write_text("raise SystemExit('a user file shadowed the package')")
    run(root, "dvc", "repro", env=env)
    run(root, "shardmill", "refresh", env={**env, "PREFECT_API_URL": prefect_server})
    run(root, "shardmill", "report", env=env)
    assert (tags(root), sorted(texts(root, "data-v1"))) == (["data-v1"], sorted(written))


def training_requirements():
    lines = (CHECKOUT / "requirements-training.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def link_installed(requirements, packages):
    """Gives an environment what pip would for these requirements, as links to this one's files."""
    waiting, seen = [Requirement(line) for line in requirements], set()
    while waiting:
        wanted = waiting.pop()
        if str(wanted) in seen:
            continue
        seen.add(str(wanted))
        installed = distribution(wanted.name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / top).is_symlink():
                (packages / top).symlink_to(installed.locate_file(top))
        for needed in map(Requirement, installed.requires or ()):
            extras = ["", *wanted.extras]
            if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in extras):
                waiting.append(needed)


def test_the_training_requirements_are_among_the_projects():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert set(training_requirements()) < set(project["dependencies"])


@pytest.mark.slow
def test_the_training_requirements_alone_stream_an_epoch_from_a_git_url_and_s3(
    clone, store, tmp_path
):
    (clone / ".dvc" / "config").write_text(
        "[core]\nremote = store\n" + (clone / ".dvc" / "config.local").read_text()
    )
    git(clone, "commit", "-qam", "Move the remote to S3")
    git(clone, "tag", "--force", "data-v2")
    venv.create(tmp_path / "env", symlinks=True)
    packages = next((tmp_path / "env" / "lib").glob("*/site-packages"))
    link_installed(training_requirements(), packages)
    (packages / "shardmill").symlink_to(CHECKOUT / "shardmill")

    python, url = tmp_path / "env" / "bin" / "python", f"file://{clone}"
    printed = run(tmp_path, python, "-c", TRAIN, url, env={"PYTHONPATH": ""}).stdout
    assert sorted(json.loads(printed)) == list(range(3200))
    assert store.sent


def test_importing_shardmill_is_light():
    code = "import sys, shardmill; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pyarrow", "numpy", "prefect", "dvc", "boto3", "fsspec"} & set(modules)
