"""shardmill as installed outside the checkout."""

import os
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.projects import prefect_server, run, tags, texts, write_rows  # noqa: F401

CHECKOUT = Path(__file__).parents[1]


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


def test_importing_shardmill_is_light():
    code = "import sys, shardmill; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pyarrow", "numpy", "prefect", "dvc", "boto3", "fsspec"} & set(modules)
