"""Git as an unattended machine needs it: with no prompts."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardmill.base.errors import Error

# Git sets these for hooks. Inherited, they would aim a command at a repository other than `root`.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class GitKilled(Error):
    """Git was killed or timed out, and so had no chance to remove its lock files."""


class GitTimedOut(GitKilled):
    """Git gave no answer in time, and was ended."""


class GitFailed(Error):
    """Git ended with an error. `said` is its own message."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def redact(text: str) -> str:
    """Removes the passwords and tokens that URLs in `text` may hold."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def without_secrets(url: str) -> str:
    """Removes a Git URL's credentials. SSH keeps its user's name, which is no secret."""
    if url.startswith("ssh://"):
        return re.sub(r"(?<=://)([^:/@]*):[^/]*@", r"\1@", url)
    return redact(url)


def git(
    root: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    timeout_seconds: float | None = None,
    request: str = "",
) -> str:
    """Runs Git, and returns its output less the last line end. `env` adds to the environment."""
    output = _run(root, args, env, timeout_seconds, os.fsencode(request))
    return os.fsdecode(output).removesuffix("\n")


def attempt(root: Path, *args: str, env: Mapping[str, str] | None = None) -> str | None:
    """Runs Git, and returns None where it answers by failing. One that is killed raises."""
    try:
        return git(root, *args, env=env)
    except GitKilled:
        raise
    except Error:
        return None


def commit_of(root: Path, rev: str) -> str | None:
    return attempt(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{rev}^{{commit}}")


def remote_name(root: Path) -> str | None:
    """The current branch's remote, or else `origin`, or else the only one."""
    names = (attempt(root, "remote") or "").split()
    branch = attempt(root, "symbolic-ref", "--quiet", "--short", "HEAD")
    upstream = attempt(root, "config", f"branch.{branch}.remote")
    choices = (upstream, "origin", names[0] if len(names) == 1 else None)
    return next((name for name in choices if name in names), None)


def remote_url(root: Path) -> str | None:
    """Where others reach this folder, as `URL` or `URL#subfolder`, without any credentials."""
    if not (name := remote_name(root)):
        return None
    url = without_secrets(git(root, "config", f"remote.{name}.url"))
    if ":" not in url.partition("/")[0]:
        url = Path(git(root, "rev-parse", "--show-toplevel"), url).resolve().as_uri()
    subfolder = git(root, "rev-parse", "--show-prefix").rstrip("/")
    return f"{url}#{subfolder}" if subfolder else url


def read_blobs(root: Path, names: Sequence[str]) -> list[bytes | None]:
    """Files named as `REV:PATH` or by id, in one process. None stands for one that is absent."""
    if not names:
        return []
    request = b"".join(os.fsencode(name) + b"\n" for name in names)
    output = _run(root, ("cat-file", "--batch"), request=request)
    blobs: list[bytes | None] = []
    start = 0
    for _ in names:
        end = output.index(b"\n", start)
        found = re.fullmatch(rb"[0-9a-f]+ (\w+) (\d+)", output[start:end])
        start = end + 1
        if found:
            end = start + int(found[2])
            blobs.append(output[start:end] if found[1] == b"blob" else None)
            start = end + 1
        else:
            blobs.append(None)
    return blobs


def _run(
    root: Path,
    args: Sequence[str],
    env: Mapping[str, str] | None = None,
    timeout_seconds: float | None = None,
    request: bytes = b"",
) -> bytes:
    inherited = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", os.fspath(root), *args],
            input=request,
            capture_output=True,
            # An unattended run must fail, not wait for a password.
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            timeout=timeout_seconds,
        )
    except FileNotFoundError:
        raise Error("Git is not installed, and revisions are kept in it. Install git.") from None
    except subprocess.TimeoutExpired:
        raise GitTimedOut(
            f"`git {args[0]}` gave no answer in {timeout_seconds:g} seconds."
        ) from None
    except ValueError:
        raise Error(f"`git {args[0]}` was given a name that holds a NUL character.") from None
    if done.returncode < 0:
        cause = signal.strsignal(-done.returncode)
        raise GitKilled(f"`git {args[0]}` was killed in {root} ({cause}). Run again.")
    if done.returncode:
        said = redact((done.stderr or done.stdout).decode(errors="replace").strip())
        raise GitFailed(f"`git {args[0]}` failed in {root}: {said}", said)
    return done.stdout
