import pytest

from tests.projects import make_project, publish, run


@pytest.fixture(scope="session")
def first_revision(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    publish(make_project(folder / "project", remote=folder / "remote"))
    return folder


@pytest.fixture
def root(first_revision, tmp_path):
    """A project at data-v1, with 200 rows in raw/a.csv, pushed to the folder ../remote."""
    run(tmp_path, "cp", "-a", f"{first_revision}/.", ".")
    config = tmp_path / "project" / ".dvc" / "config"
    config.write_text(config.read_text().replace(str(first_revision), str(tmp_path)))
    run(tmp_path / "project", "git", "commit", "-qm", "Move the remote", ".dvc/config")
    return tmp_path / "project"
