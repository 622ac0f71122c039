"""Faults that strike at a random moment or place. Each says what it did."""

import contextlib
import os
import signal
import subprocess
import time
from functools import partial

import psutil

from shardmill import Error
from tests import projects
from tests.soak.injected import at_change
from tests.soak.network import prefect_server
from tests.soak.processes import PHASES, Refresh
from tests.soak.scene import shardmill


def reach_a_moment(scene, refresh, random, phases=PHASES):
    """Let the refresh run to a random moment of a random phase."""
    phase = random.choice(phases)
    delay = random.random() * scene.seconds.get(phase, 0)
    refresh.wait_for(lambda: time.monotonic() > refresh.started.get(phase, float("inf")) + delay)
    return f"{delay:.2f} s into {phase}"


def flip(path, random):
    """Change one byte as a failing disk would: in place, with the file's times as they were."""
    before = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(place := random.randrange(before.st_size))
        byte = file.read(1)[0]
        file.seek(place)
        file.write(bytes([byte ^ 1 << random.randrange(8)]))
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def files_in(folder, pattern="*"):
    return sorted(path for path in folder.rglob(pattern) if path.is_file() and path.stat().st_size)


def kill(scene, folder, random):
    refresh = scene.start(root := scene.copy(folder))
    moment, victim = reach_a_moment(scene, refresh, random), random.choice(["all", "main"])
    with contextlib.suppress(psutil.Error):
        if victim == "main":
            refresh.process.kill()
        else:
            refresh.signal(signal.SIGKILL)
    refresh.finish()
    scene.check_recovery(root)
    return f"{victim}, {moment}"


def full_disk(scene, folder, random):
    """Fills a small file system where one can be mounted, and elsewhere injects the errors."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "soak", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        return at_change("full disk", scene, folder, random.randrange(scene.changes))
    try:
        refresh = scene.start(root := scene.copy(folder))
        moment = reach_a_moment(scene, refresh, random)
        with contextlib.suppress(OSError):
            (folder / "filler").write_bytes(bytes(2**26))
        refresh.finish()
        (folder / "filler").unlink(missing_ok=True)
        scene.check_recovery(root)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
    return f"no space, {moment}"


def flipped_spill(scene, folder, random):
    refresh = scene.start(root := scene.copy(folder))
    work = root / ".shardmill" / "work"
    assert refresh.wait_for(lambda: any(work.glob("reshuffle/*/spill-*.json")))
    refresh.signal(signal.SIGSTOP)
    flip(victim := random.choice(files_in(work, "spill-*")), random)
    refresh.succeed()
    scene.check_recovery(root)
    return victim.name


def flipped_file(scene, folder, random):
    root = scene.copy(folder)
    place = random.choice(["data/downloads", "data/shards", ".dvc/cache/files", "../remote"])
    flip(victim := random.choice(files_in(root / place)), random)
    if random.random() < 0.5:
        scene.start(root).finish()
    with contextlib.suppress(Error):  # refusing is right; wrong rows are not
        assert scene.read(root) in scene.allowed
    for where in ([], ["--remote"]):
        status, output = shardmill(root, "verify", "--all", "--repair", *where)
        assert status == 0, f"{victim}: {output}"
    scene.check_recovery(root)
    return str(victim.relative_to(root))


def flipped_step_cache(scene, folder, random):
    root = scene.copy(folder)
    flip(victim := random.choice(files_in(root / ".shardmill" / "steps")), random)
    scene.check_recovery(root)
    return victim.name


def flipped_streaming_cache(scene, folder, random):
    scene.start(root := scene.copy(folder)).succeed()
    projects.git(folder, "clone", "--quiet", root.name, "clone")
    assert scene.read(folder / "clone") == scene.expected
    flip(victim := random.choice(files_in(folder / "reader")), random)
    assert scene.read(folder / "clone") == scene.expected
    return victim.name[:40]


def vanishing_prefect(scene, folder, random):
    root = scene.copy(folder)
    with prefect_server() as url:
        server = max(psutil.Process().children(), key=psutil.Process.create_time)
        refresh = Refresh(root, partial(scene.work, server=url))
        moment = reach_a_moment(scene, refresh, random)
        server.kill()
        refresh.succeed()
    scene.check_recovery(root)
    return moment
