"""Telling from a file's status whether it is unchanged."""

import os


def state_of(status: os.stat_result) -> str:
    """A text that changes whenever the file does."""
    return f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def settled_state(status: os.stat_result, read_at_ns: int) -> str:
    """Empty if a write within the same tick of the file system's clock could have left it so."""
    tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    return state_of(status) if read_at_ns - status.st_ctime_ns > tick else ""
