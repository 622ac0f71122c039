"""The faults. Each disturbs one refresh, checks the recovery, and says what it did."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time

import psutil

from shardmill import Dataset, Error
from shardmill.flows.temporary import temporary_server
from tests import projects
from tests.soak.scene import PHASES, ROWS, Refresh, shardmill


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
    refresh = Refresh(root := scene.copy(folder))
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
    """Fills a small file system where one can be mounted. Elsewhere, limits the size of files."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "soak", folder]
    mounted = sys.platform == "linux" and not subprocess.run(mount, capture_output=True).returncode
    try:
        refresh = Refresh(root := scene.copy(folder))
        moment = reach_a_moment(scene, refresh, random)
        with contextlib.suppress(OSError, psutil.Error):
            if mounted:
                (folder / "filler").write_bytes(bytes(2**26))
            else:
                victim = psutil.Process(refresh.process.pid)
                victim.rlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        refresh.finish()
        (folder / "filler").unlink(missing_ok=True)
        scene.check_recovery(root)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
    return f"{'no space' if mounted else 'file size limit'}, {moment}"


def flipped_spill(scene, folder, random):
    refresh = Refresh(root := scene.copy(folder))
    work = root / ".shardmill" / "work"
    assert refresh.wait_for(lambda: any(work.glob("reshuffle/*/spill-*.json")))
    refresh.signal(signal.SIGSTOP)
    flip(victim := random.choice(files_in(work, "spill-*")), random)
    refresh.signal(signal.SIGCONT)
    assert refresh.finish() == 0, refresh.log.read_text()
    scene.check_recovery(root)
    return victim.name


def flipped_file(scene, folder, random):
    root = scene.copy(folder)
    place = random.choice(["data/downloads", "data/shards", ".dvc/cache/files", "../remote"])
    flip(victim := random.choice(files_in(root / place)), random)
    if random.random() < 0.5:
        Refresh(root).finish()
    with contextlib.suppress(Error):  # refusing is right; wrong rows are not
        scene.check_revisions(root)
    for where in ([], ["--remote"]):
        status, output = shardmill(root, "verify", "--all", "--repair", *where)
        assert status == 0, f"{victim}: {output}"
    scene.check_recovery(root)
    return str(victim.relative_to(root))


def use_s3_remote(root, folder):
    projects.run(root, "dvc", "remote", "modify", "store", "url", f"s3://soak/{folder.name}")


def flipped_streaming_cache(scene, folder, random):
    use_s3_remote(root := scene.copy(folder), folder)
    scene.check_recovery(root, every_tag_pushed=False)
    projects.git(folder, "clone", "--quiet", "project", "clone")

    def stream():
        return Dataset(folder / "clone", rev="data-v2", cache_dir=folder / "cache").to_arrow()

    expected = stream()
    flip(victim := random.choice(files_in(folder / "cache")), random)
    assert stream() == expected == Dataset(root).to_arrow()
    return victim.name[:40]


def s3_trouble(scene, folder, random):
    use_s3_remote(root := scene.copy(folder), folder)
    troubles = [random.choice([500, 503, "drop", "cut", "stall"]) for _ in range(5)]
    script = troubles + [None] * 30
    random.shuffle(script)
    scene.proxy.trouble = lambda: script.pop() if script else None
    try:
        Refresh(root).finish()
    finally:
        script.clear()
    scene.check_recovery(root, every_tag_pushed=False)
    return ", ".join(map(str, troubles))


def changing_source(scene, folder, random):
    refresh = Refresh(root := scene.copy(folder))
    source = root / "raw" / "b.csv"
    original = source.read_bytes()
    extra = projects.write_rows(folder / "b.csv", range(2 * ROWS, 3 * ROWS + 5))[ROWS:]
    moment = reach_a_moment(scene, refresh, random, PHASES[:3])
    (folder / "b.csv").replace(source)
    refresh.finish()
    source.write_bytes(original)
    scene.check_recovery(root, also=[sorted(scene.allowed[1] + extra)])
    return moment


def two_refreshes(scene, folder, random):
    first = Refresh(root := scene.copy(folder))
    moment = reach_a_moment(scene, first, random)
    second = Refresh(root)
    assert 0 in (first.finish(), second.finish())
    scene.check_recovery(root)
    return moment


def vanishing_prefect(scene, folder, random):
    root = scene.copy(folder)
    with temporary_server() as url:
        server = max(psutil.Process().children(), key=psutil.Process.create_time)
        refresh = Refresh(root, ["shardmill", "refresh"], {"PREFECT_API_URL": url})
        moment = reach_a_moment(scene, refresh, random)
        server.kill()
        assert refresh.finish() == 0, refresh.log.read_text()
    scene.check_recovery(root)
    return moment


# Each kind, and its share of every 40 faults.
FAULTS = {
    kill: 16,
    flipped_file: 7,
    full_disk: 5,
    flipped_spill: 3,
    changing_source: 3,
    two_refreshes: 2,
    s3_trouble: 2,
    flipped_streaming_cache: 1,
    vanishing_prefect: 1,
}
