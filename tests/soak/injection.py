"""Disturbing this process at its Nth change to the disk, whichever library makes the change."""

import errno
import mmap
import os
import resource
import signal
import sys
import threading

_CHANGES = {"os.rename": 1, "os.link": 1, "os.symlink": 1, "os.remove": 0, "os.truncate": 0}
_GIT_CHANGES = {
    *("init", "update-index", "write-tree", "commit-tree", "update-ref", "reset", "push", "fetch")
}
# These are opened all the time.
_EMPTY = (".dvc/tmp/lock", ".dvc/tmp/rwlock.lock", ".dvc/tmp/btime", ".shardmill/turn.lock")
SHORT_BYTES = 40


def watch_disk(folder, report, point=None, action=None):
    """Call `report` with each change below `folder`, and take `action` before number `point`."""
    lock, is_full = threading.RLock(), False
    count = memoryview(mmap.mmap(-1, 8)).cast("q")  # shared with the stages that are forked

    def hook(event, args):
        nonlocal is_full
        if not (change := _change(event, args, f"{folder}/")):
            return
        with lock:
            is_due = count[0] == point
            count[0] += 1
            if is_due or point is None:
                report(change)
        if is_due and action:
            is_full = action == "full disk"
            _ACTIONS[action]()
        if is_full and event == "open" and not os.path.exists(args[0]):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), args[0])

    sys.addaudithook(hook)


def _change(event, args, folder):
    if event == "subprocess.Popen":
        verb = args[1][3] if args[1][0] == "git" and len(args[1]) > 3 else None
        return f"git {verb}" if verb in _GIT_CHANGES else None
    if event == "open":
        path = args[0] if args[2] & (os.O_WRONLY | os.O_RDWR) else None
    else:
        path = args[_CHANGES[event]] if event in _CHANGES else None
    # A name below an open folder is one of a tree that is being removed.
    if path is None or isinstance(path, int) or (event == "os.remove" and args[1] != -1):
        return None
    path = os.path.abspath(os.fsdecode(path))
    if path.startswith(folder) and not path.endswith(_EMPTY):
        return f"{event.removeprefix('os.')} {path.removeprefix(folder)}"
    return None


def _kill():
    os.killpg(0, signal.SIGKILL)


def _limit_files(size=SHORT_BYTES):
    """Also stops the writes that Python does not see: Arrow's, SQLite's and Git's."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def _fill_disk():
    """The limit is brief, as it also stops writes within a file, which a full disk allows."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    threading.Timer(0.3, resource.setrlimit, (resource.RLIMIT_FSIZE, before)).start()
    _limit_files()


def _fail():
    raise OSError(errno.EIO, os.strerror(errno.EIO))


_ACTIONS = {
    "kill": _kill,
    "torn write": _limit_files,  # and see `prepare`
    "empty write": lambda: _limit_files(0),
    "full disk": _fill_disk,
    "error": _fail,
    "interrupt": lambda: os.kill(os.getpid(), signal.SIGINT),
    "pause": lambda: os.killpg(0, signal.SIGSTOP),
}


def prepare(action):
    """Call in the main thread. Python would turn the signal for a file too large into an error."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    is_fatal = action in ("torn write", "empty write")
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
