import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from shardmill.revisions.cache import Cache, locked


def size_on_disk(folder):
    return sum(path.stat().st_size for path in folder.glob("v1/objects/*/*"))


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1200)), max_size=30))
def test_two_users_never_leave_more_than_the_limit(writes):
    with tempfile.TemporaryDirectory() as name:
        users = [Cache(Path(name), 1000), Cache(Path(name), 1000)]
        for n, (user, size) in enumerate(writes):
            users[user].put(f"entry{n}", bytes(size))
            users[user].settle()
            assert size_on_disk(Path(name)) <= 1000


def test_the_entry_unused_for_longest_goes_first(tmp_path):
    cache = Cache(tmp_path, 1000)
    for age, name in enumerate(["used", "idle", "late"]):
        cache.put(name, bytes(300))
        os.utime(cache.path(name), (age, age))
    cache.get("used")
    cache.put("next", bytes(300))
    assert [cache.get(name) is None for name in ("used", "idle", "late")] == [False, True, False]


def test_a_damaged_count_and_a_killed_writers_file_are_cleared(tmp_path):
    cache = Cache(tmp_path, 1000)
    cache.put("first", bytes(800))
    litter = Path(cache.path("first.0000.shardmill-tmp"))
    litter.write_bytes(bytes(500))
    os.utime(litter, (0, 0))
    (tmp_path / "v1" / "bytes").write_bytes(b"\xff" * 50)
    cache.put("second", bytes(800))
    assert size_on_disk(tmp_path) == 800


def _churn(folder, start):
    cache = Cache(folder, 50_000)
    for n in range(start, start + 400):
        name, content = f"{n % 97:02}", bytes([n % 97]) * 2000
        if cache.get(name) not in (None, content):
            sys.exit(1)
        cache.put(name, content)
    cache.settle()


def test_processes_sharing_a_cache_see_only_whole_entries(tmp_path):
    context = multiprocessing.get_context("fork")
    jobs = [context.Process(target=_churn, args=(tmp_path, 31 * n)) for n in range(4)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join(60)
    assert [job.exitcode for job in jobs] == [0] * 4
    assert 0 < size_on_disk(tmp_path) <= 50_000


def test_a_holder_that_has_stopped_delays_others_but_does_not_hang_them(tmp_path):
    entered = []
    with locked(tmp_path / "lock"), locked(tmp_path / "lock", patience_seconds=0.05):
        entered.append(True)
    assert entered
