import shutil

import pytest

from shardmill.base.errors import Error
from shardmill.revisions.cache import default_cache_folder
from shardmill.revisions.dataset import Dataset
from tests.projects import git, texts


@pytest.fixture
def origin(project):
    """A bare repository whose revisions name no usable remote of their own."""
    git(project.parent, "clone", "-q", "--bare", "project", "origin.git")
    return project.parent / "origin.git"


def test_a_url_gives_the_newest_tag_or_the_one_named(project):
    url = project.as_uri()
    assert (Dataset(url).tag, texts(url)) == ("data-v2", texts(project))
    assert texts(url, "data-v1") == texts(project, "data-v1")
    assert Dataset(url, rev=Dataset(project, rev="data-v1").revision).tag == "data-v1"


def test_a_tag_made_later_is_seen_and_an_open_dataset_keeps_its_own(project):
    commit = git(project, "rev-parse", "data-v2")
    git(project, "tag", "-d", "data-v2")
    before = Dataset(project.as_uri())
    git(project, "tag", "data-v2", commit)
    assert len(Dataset(project.as_uri())) == 3200
    assert (before.tag, len(before.to_arrow())) == ("data-v1", 3000)


def test_a_cached_revision_opens_with_git_and_the_remote_both_gone(project, caplog):
    url = project.as_uri()
    rows = texts(url, "data-v1")
    shutil.rmtree(project.parent)
    assert texts(url, "data-v1") == rows
    assert "Using the cached copy" in caplog.text
    with pytest.raises(Error, match="is missing: the remote's folder .* does not exist. Mount it"):
        texts(url, "data-v2")


def test_inside_a_git_hook_the_hooks_repository_is_left_alone(project, tmp_path, monkeypatch):
    Dataset(project.as_uri())
    git(tmp_path, "init", "-q", "code")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "code" / ".git"))
    assert Dataset(project.as_uri()).tag == "data-v2"
    assert git(tmp_path, "for-each-ref") == ""


def test_a_bare_repository_streams_from_the_remote_that_is_given(origin):
    data = Dataset(origin, remote=str(origin.parent / "remote"))
    assert (data.tag, len(data.to_arrow())) == ("data-v2", 3200)


def test_a_project_in_a_subfolder_is_found_and_two_must_be_told_apart(project, tmp_path):
    top = tmp_path / "top"
    for name in ("data sets/a", ".dvc"):
        (top / name).mkdir(parents=True)
    (top / ".dvc" / "config").write_text(
        f"[core]\nremote = r\n['remote \"r\"']\nurl = {project.parent / 'remote'}\n"
    )
    shutil.copy(project / "dvc.lock", top / "data sets" / "a")
    git(top, "init", "-q")
    git(top, "add", ".")
    git(top, "commit", "-qm", "One project")
    git(top, "tag", "data-v1")
    assert texts(top.as_uri()) == texts(top / "data sets" / "a", "data-v1") == texts(project)

    (top / "b").mkdir()
    (top / "b" / "dvc.lock").write_text(git(project, "show", "data-v1:dvc.lock"))
    git(top, "add", ".")
    git(top, "commit", "-qm", "Another")
    git(top, "tag", "data-v2")
    with pytest.raises(Error, match="several data projects: b, data sets/a"):
        Dataset(top.as_uri())
    assert len(Dataset(f"{top.as_uri()}#b")) == 3000


def test_a_token_in_the_url_is_neither_shown_nor_stored(origin, store, monkeypatch):
    git(origin, "update-server-info")
    store.folder = origin.parent
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    server = f"http://me:hunter2@127.0.0.1:{store.server_port}/bucket/dvc"
    data = Dataset(f"{server}/origin.git", remote=str(origin.parent / "remote"))
    assert (len(data), "hunter2" in f"{data!r}{data.record()}") == (3200, False)
    stored = (path for path in default_cache_folder().rglob("*") if path.is_file())
    assert not [path for path in stored if b"hunter2" in path.read_bytes()]
    with pytest.raises(Error, match="relative path.*Give its folder"):
        Dataset(f"{server}/origin.git", rev="data-v1")
    with pytest.raises(Error, match="cannot be cloned") as raised:
        Dataset(f"{server}/absent.git")
    assert "hunter2" not in str(raised.value)


def test_a_buckets_address_is_not_taken_for_a_repository():
    with pytest.raises(Error, match="is not a Git address"):
        Dataset("s3://bucket/dvc")
