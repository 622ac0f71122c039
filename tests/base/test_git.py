import pytest

from shardmill.base.git import GitKilled, attempt, git


def test_a_git_that_fails_has_answered_no_but_one_that_is_killed_has_not(tmp_path):
    git(tmp_path, "init", "--quiet")
    assert attempt(tmp_path, "rev-parse", "--quiet", "--verify", "HEAD") is None
    git(tmp_path, "config", "alias.die", "!kill -9 $PPID")
    with pytest.raises(GitKilled, match="was killed"):
        attempt(tmp_path, "die")
