"""A bare copy of a Git repository in the cache, by which its revisions open without a clone."""

import hashlib
import logging
import os
import re
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shardmill.base.disk import replacing, sweep
from shardmill.base.errors import Error
from shardmill.base.git import git, redact
from shardmill.revisions.cache import locked

log = logging.getLogger(__name__)

_CLONE_SECONDS = 1800
_FETCH_SECONDS = 60
_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


def is_git_url(location: str) -> bool:
    if re.match(r"[a-z][a-z0-9+]*://", location):
        return True
    if os.path.exists(location):
        return all(os.path.exists(f"{location}/{part}") for part in ("HEAD", "objects", "refs"))
    return re.match(r"[\w.-]+@[\w.-]+:", location) is not None


def local_folder(url: str) -> Path | None:
    """The folder behind a URL, if it is on this machine."""
    if url.startswith("file://"):
        return Path(unquote(urlsplit(url).path))
    return Path(url) if os.path.isabs(url) else None


def update_mirror(url: str, cache_folder: Path) -> Path:
    """The mirror of `url`: current, or as it last was when the server cannot be reached."""
    if not re.match(r"(https?|ssh|git|file)://|/|[\w.-]+@", url):
        raise Error(
            f"{redact(url)} is not a Git address. Give the project's folder or its repository's "
            "URL; the data's own address comes from the DVC remote recorded there."
        )
    home = cache_folder / "git" / hashlib.sha256(redact(url).encode()).hexdigest()[:24]
    mirror, fetched = home / "mirror.git", home / "fetched"
    asked = time.time()
    with locked(home / "lock", _CLONE_SECONDS):
        if not mirror.is_dir():
            _clone(url, mirror)
        elif not fetched.exists() or fetched.stat().st_mtime < asked:  # else a rank just did it
            try:
                fetch = ("fetch", "--quiet", "--prune", "--no-write-fetch-head", "--", url, *_REFS)
                git(mirror, *fetch, timeout_seconds=_FETCH_SECONDS)
            except Error as error:
                log.warning("Using the cached copy of %s. %s", redact(url), error)
        if os.access(home, os.W_OK):
            fetched.touch()
    return mirror


def _clone(url: str, mirror: Path) -> None:
    try:
        sweep(mirror.parent)
        with replacing(mirror) as temporary:
            clone = ("clone", "--quiet", "--bare", "--origin=origin", "--", url, str(temporary))
            git(mirror.parent, *clone, timeout_seconds=_CLONE_SECONDS)
            # The URL may hold a token, which is not ours to store.
            git(temporary, "config", "--remove-section", "remote.origin")
    except (Error, OSError) as error:
        raise Error(
            f"{redact(url)} cannot be cloned, and is not in the cache. Check the address and "
            f"that `git ls-remote` reaches it without a prompt. {error}"
        ) from None
