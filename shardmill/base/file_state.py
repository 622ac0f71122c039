"""Telling from a file's status, without reading it, whether it is unchanged.

A user's file is compared with its state when it was last read. A file of our own is sealed
instead, which needs no record and outlasts the new hard links that would change its state.
"""

import os
import time

_BILLION = 10**9


def state_of(status: os.stat_result) -> str:
    """A text that changes whenever the file does."""
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def changed_at_ns(state: str) -> int:
    """When a file in this state last changed."""
    return int(state.rpartition(" ")[2])


def settled_state(status: os.stat_result, read_at_ns: int) -> str:
    """The file's state, or an empty text if a later write might leave that state as it is."""
    return state_of(status) if is_settled(status.st_ctime_ns, read_at_ns) else ""


def is_settled(written_ns: int, now_ns: int) -> bool:
    """Whether the file system's clock has ticked since a write, so that another would show."""
    tick = 20_000_000 if written_ns % _BILLION else 2 * _BILLION
    return now_ns - written_ns > tick


def seal(path: str, md5: str) -> None:
    """Make a file read-only, and set the microseconds of its time from its MD5."""
    moment = (int(time.time()) - 1) * _BILLION + _seal_of(md5)
    os.utime(path, ns=(moment, moment))
    os.chmod(path, 0o444)


def is_sealed(status: os.stat_result, md5: str) -> bool:
    """Whether nothing has written to the file since it was found to have this MD5."""
    return status.st_mtime_ns % _BILLION == _seal_of(md5)


def _seal_of(md5: str) -> int:
    """Never a whole millisecond, which a write on a disk with a coarse clock could also leave."""
    microseconds = int(md5[:8], 16) % 10**6
    return (microseconds if microseconds % 1000 else microseconds + 1) * 1000
