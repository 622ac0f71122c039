"""What every store promises. A new store is added to the list below, and to tests/clouds.py."""

import multiprocessing
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill.base.errors import Error
from shardmill.jobs.exchange import Exchange
from shardmill.storage.bucket import open_bucket
from shardmill.storage.interface import MissingObject
from tests.clouds import AZURE, GCS

pytestmark = pytest.mark.parametrize("place", ["folder", "s3", GCS, AZURE], indirect=True)

CONTENT = random.Random(0).randbytes(1000)


def sizes(storage, folder=""):
    return {key: info.size for key, info in storage.list(folder).items()}


def test_a_range_is_a_slice(place):
    place.put({"full": CONTENT, "empty": b""})
    storage = place.open()
    for key, content in {"full": CONTENT, "empty": b""}.items():
        for offset in (0, 1, 999, 1000, 2000):
            for size in (None, 0, 1, 500, 5000):
                assert storage.read(key, offset, size) == content[offset:][:size], (offset, size)


def test_a_range_fills_its_places_in_turn_as_far_as_the_object_reaches(place):
    place.put({"full": CONTENT})
    storage = place.open()
    for offset in (0, 500, 700, 950, 1000):
        first, second = bytearray(100), bytearray(400)
        storage.read_into("full", offset, [memoryview(first), memoryview(second)])
        assert first + second == CONTENT[offset:][:500].ljust(500, b"\0"), offset


def test_an_answer_carries_the_size_and_version_that_stat_and_list_give(place):
    storage, versions = place.open(), set()
    for content in (CONTENT, CONTENT[::-1]):
        place.put({"a/b": content})
        with storage.open("a/b", 100, 200) as answer:
            assert (answer.start, b"".join(answer.chunks)) == (100, content[100:300])
        assert answer.info == storage.stat("a/b") == storage.list("a/")["a/b"]
        assert answer.info.size == 1000
        versions.add(answer.info.version)
    assert len(versions) == 2


def test_a_listing_has_all_below_a_folder_and_nothing_beside_it(place):
    place.put({"top/a/x": b"1", "top/a/b/y": b"22", "top/ab/z": b"333", "top/f": b"", "topx": b""})
    storage = place.open("/top")
    assert sizes(storage) == {"a/x": 1, "a/b/y": 2, "ab/z": 3, "f": 0}
    assert sizes(storage, "a/") == {"a/x": 1, "a/b/y": 2}
    assert sizes(storage, "f/") == sizes(storage, "none/") == {}


def test_names_are_taken_as_they_are(place):
    names = ["a", "a#1", "a?b=c", "a b+c", "a%20b", "a*", "[a]", "é/字.csv"]
    place.put({name: name.encode() for name in names})
    storage = place.open()
    assert {name: storage.read(name).decode() for name in storage.list("")} == {n: n for n in names}
    storage.delete(["a*", "a#1"])
    assert set(storage.list("")) == set(names) - {"a*", "a#1"}


def test_an_absent_object_is_missing_and_deleting_it_is_no_error(place, tmp_path):
    place.put({"folder/file": b"x", "gone": b"x"})
    storage = place.open()
    storage.delete(["gone", "never"])
    storage.delete([])
    for key in ("gone", "folder"):
        for ask in (storage.stat, storage.read, lambda k: storage.download(k, tmp_path / "out")):
            with pytest.raises(MissingObject, match=key):
                ask(key)
    assert (sizes(storage), (tmp_path / "out").exists()) == ({"folder/file": 1}, False)


def test_a_large_object_goes_up_and_comes_back(place):
    content = random.Random(1).randbytes(34_000_000)  # which S3 takes in two parts
    place.put({"large": content})
    with place.open().reading("large") as path:
        assert path.read_bytes() == content


def test_a_failed_block_writes_nothing(place):
    with pytest.raises(ZeroDivisionError), place.open().writing("key") as path:
        path.write_bytes(b"half")
        raise ZeroDivisionError
    assert sizes(place.open()) == {}


def test_a_store_in_use_can_be_pickled_forked_and_shared_by_threads(place):
    place.put({"key": CONTENT})
    storage = place.open()
    with ThreadPoolExecutor(8) as pool:
        assert b"".join(pool.map(lambda n: storage.read("key", n * 50, 50), range(20))) == CONTENT
    assert pickle.loads(pickle.dumps(storage)).read("key") == CONTENT
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: exit(storage.read("key") != CONTENT), daemon=True)
    child.start()
    child.join(120)
    assert (child.exitcode, storage.read("key")) == (0, CONTENT)


def test_a_missing_bucket_is_not_a_missing_object(place):
    if "://" not in place.url:
        with pytest.raises(Error, match="folder .*absent does not exist"):
            place.open("absent").connect()
        return
    storage = open_bucket(f"{place.url}-absent", place.settings)
    for ask in (lambda: storage.read("key"), lambda: storage.list("")):
        with pytest.raises(Error, match=f"{place.url}-absent.*bucket") as raised:
            ask()
        assert type(raised.value) is Error


def test_it_serves_as_a_clusters_exchange(place, tmp_path):
    exchange = Exchange(place.open("/own"))
    (tmp_path / "in").write_bytes(CONTENT)
    for key in ("job/a", "job/b", "job2", "job3"):
        exchange.share(tmp_path / "in", key)
    exchange.collect("job/a", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == CONTENT
    assert exchange.read("job/b", 10, 5).to_pybytes() == CONTENT[10:15]
    exchange.remove("job")
    exchange.remove("job3")
    assert [key for key in ("job/a", "job/b", "job2", "job3") if exchange.exists(key)] == ["job2"]


def test_a_key_is_created_once(place):
    storage = place.open()
    assert [storage.create("a/key", content) for content in (b"1", b"2", b"1")] == [1, 0, 1]
    if not place.url.startswith("gs://"):  # whose emulator ignores the condition
        with pytest.raises(FileExistsError):
            storage.write_new("a/key", b"3")
    assert sizes(storage) == {"a/key": 1} and storage.read("a/key") == b"1"
