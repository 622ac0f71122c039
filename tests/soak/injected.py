"""Faults that strike at a refresh's Nth change to the disk, or at its Nth request."""

import signal
from itertools import count

from tests.projects import git, run, tags
from tests.soak.scene import as_csv, rows_of
from tests.team import copies


def at_change(action, scene, folder, point):
    """`action` is one of injection.py's."""
    refresh = scene.start(root := scene.copy(folder), point, action)
    refresh.finish()
    scene.check_recovery(root)
    return _place(refresh)


def _place(refresh):
    return refresh.changes[0] if refresh.changes else "after the end"


def _paused(scene, folder, point):
    refresh = scene.start(root := scene.copy(folder), point, "pause")
    refresh.wait_for(refresh.is_paused)
    return root, refresh


def changing_source(scene, folder, point):
    root, refresh = _paused(scene, folder, point)
    source, extra = root / "raw/b.csv", rows_of(range(10**6, 10**6 + 5))
    original = source.read_bytes()
    source.write_bytes(as_csv(scene.files["raw/b.csv"] + extra))
    refresh.finish()
    source.write_bytes(original)
    scene.check_recovery(root, also=[sorted(scene.expected + extra)])
    return _place(refresh)


def two_refreshes(scene, folder, point):
    root, first = _paused(scene, folder, point)
    assert 0 in (scene.start(root).finish(), first.finish())
    scene.check_recovery(root)
    return _place(first)


def two_clones(scene, folder, point):
    """The other clone publishes meanwhile, and this one then merges as docs/team.md says."""
    root, refresh = _paused(scene, folder, point)
    other, extra = root.with_name("other"), rows_of(range(400, 410), ("theirs",))
    (other / "raw/d.csv").write_bytes(as_csv(extra))
    scene.start(other).succeed()
    git(other, "push", "-q")
    refresh.succeed()

    assert run(root, "git", "push", check=False).returncode
    git(root, "fetch", "-q", "--tags")
    copies.merge(root, "origin/main", keep="MERGE_HEAD")
    scene.start(root).succeed()
    git(root, "push", "-q")

    theirs, both = (sorted(rows + extra) for rows in (scene.allowed[-2], scene.expected))
    assert scene.check_revisions(root, also=[theirs, both])[1] == both
    assert len(tags(root)) == len(scene.tags) + 2
    scene.check_tidy(root)
    return _place(refresh)


def at_request(trouble, scene, folder, point):
    """`trouble` is one of the proxy's, a kill, or an outage that outlasts the refresh."""
    root, numbers = scene.copy(folder), count()

    def choose():
        number = next(numbers)
        if trouble == "outage":
            return 503 if number >= point else None
        if number == point and trouble == "kill":
            refresh.signal(signal.SIGKILL)
        elif number == point and trouble == "dead worker":
            scene.kill("ab"[point % 2])
        elif number == point:
            return trouble
        return None

    scene.proxy.trouble = choose
    try:
        refresh = scene.start(root)
        status = refresh.finish()
    finally:
        scene.proxy.trouble = lambda: None
    assert status == 0 or trouble in ("kill", "outage"), refresh.log
    scene.check_recovery(root)
    return f"request {point}"
