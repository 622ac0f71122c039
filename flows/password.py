"""The password of the servers that `shardmill serve` starts, and which addresses it belongs to.

Anyone may listen on a port that a stopped server has left. So a service holds a lock for as long
as it holds its port, and the password goes only to an address whose lock is held.
"""

import fcntl
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardmill.base.errors import Error


def new_password() -> str:
    """Makes a random login in the form that Prefect takes, which is `user:password`."""
    return f"shardmill:{secrets.token_urlsafe(24)}"


def password_file(home: Path) -> Path:
    """The password's place below `PREFECT_HOME`, beside the database that it guards."""
    return home / "shardmill" / "password"


def kept_password(home: Path) -> str:
    """The password in the file, which is made if it is missing or empty."""
    path = password_file(home)
    try:
        _make_private(path.parent)
        with path.open("a+", encoding="utf-8", errors="replace") as file:
            os.fchmod(file.fileno(), 0o600)
            fcntl.flock(file, fcntl.LOCK_EX)  # two services may start at once
            file.seek(0)
            if not (password := file.read().strip()):
                print(password := new_password(), file=file)
    except OSError as error:
        raise Error(
            f"{path}: cannot keep the server's password here ({error.strerror}). "
            "Set PREFECT_HOME to a folder of your own."
        ) from None
    if not (password.isascii() and password.isprintable()):
        raise Error(
            f"{path}: a password must be one line of ASCII. Delete the file to get a new one."
        )
    return password


@contextmanager
def marked_as_served(home: Path, port: int) -> Iterator[None]:
    """Tell this user's other processes that `port` is ours. Use while holding the port."""
    path = _lock_file(home, port)
    try:
        _make_private(path.parent)
        lock = path.open("w")
    except OSError as error:
        raise Error(
            f"{path}: cannot write here ({error.strerror}). "
            "Set PREFECT_HOME to a folder of your own."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_served(home: Path, port: int) -> bool:
    """Whether a `shardmill serve` of this user holds `port` now."""
    try:
        with _lock_file(home, port).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _lock_file(home: Path, port: int) -> Path:
    """Returns a port's lock. It is named for the host too, as machines may share a home folder."""
    return password_file(home).with_name(f"{socket.gethostname()}-{port}.lock")


def _make_private(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")  # PREFECT_HOME may lie in a repository
