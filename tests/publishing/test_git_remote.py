import socket

import pytest

from shardmill.base.errors import Error, TransientError
from shardmill.project import Project
from shardmill.publishing.git_remote import GitRemote
from tests.projects import git


def failure_to_reach(folder, url):
    folder.mkdir()
    git(folder, "init", "-q")
    git(folder, "remote", "add", "origin", url)
    with pytest.raises(Error, match="Git remote 'origin'") as caught:
        GitRemote(Project(folder), "origin").fetch_tags()
    return caught.value


def test_a_server_that_is_down_is_tried_again(tmp_path):
    with socket.socket() as held:  # our own port, on which nothing listens
        held.bind(("127.0.0.1", 0))
        url = f"git://127.0.0.1:{held.getsockname()[1]}/data.git"
        assert isinstance(failure_to_reach(tmp_path / "project", url), TransientError)


def test_a_missing_repository_is_not_tried_again_whatever_the_folders_are_called(tmp_path):
    failure = failure_to_reach(tmp_path / "connectome", str(tmp_path / "resolver.git"))

    assert not isinstance(failure, TransientError)
