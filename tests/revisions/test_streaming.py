import itertools
import shutil
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill.base.errors import Error
from shardmill.revisions import streaming
from shardmill.revisions.cache import default_cache_folder
from shardmill.revisions.dataset import Dataset
from tests.building import build
from tests.projects import git, run
from tests.revisions.files import contents, flip, object_in


@pytest.fixture(scope="module")
def rows(published):
    return Dataset(published / "project").to_arrow()


def entries():
    return list(default_cache_folder().glob("v1/objects/*/*"))


def test_a_clone_streams_both_revisions_and_pulls_nothing(clone, published):
    for rev in ("data-v1", "data-v2"):
        data = Dataset(clone, rev=rev)
        assert data.reader.is_remote
        assert data.to_arrow() == Dataset(published / "project", rev=rev).to_arrow()
    assert git(clone, "status", "--porcelain", "--ignored") == ""


def test_one_row_costs_one_block_and_all_rows_a_request_a_shard(clone, store, rows):
    data = Dataset(clone)
    blocks = data.reader.blocks(0)
    store.sent.clear()
    assert data[0] == rows.to_pylist()[0]
    assert store.sent == [blocks["size"][0]]
    assert data.to_arrow() == rows
    assert len(store.sent) <= 2 + sum(len(g.shards) for g in data.reader.generations)


def test_a_cached_revision_is_read_with_no_request(clone, store, rows):
    Dataset(clone).to_arrow()
    asked = []
    store.fault = asked.append
    assert (Dataset(clone).to_arrow(), asked) == (rows, [])


def test_ranks_that_start_together_fetch_a_range_once(clone, store, rows, monkeypatch):
    monkeypatch.setattr(streaming, "_LOCKED_BYTES", 1)
    ranks = [Dataset(clone) for _ in range(4)]
    size = sum(int(ranks[0].reader.blocks(g)["size"].sum()) for g in (0, 1))
    store.sent.clear()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Dataset.to_arrow, ranks)) == [rows] * 4
    assert sum(store.sent) < 1.5 * size


def test_a_cache_smaller_than_the_data_stays_within_its_size(clone, rows):
    data = Dataset(clone, cache_size="60kB")
    assert data.to_arrow() == data.to_arrow() == rows
    assert 0 < sum(path.stat().st_size for path in entries()) <= 60_000
    with pytest.raises(Error, match="will not fit the cache of 60.0 kB. Raise cache_size"):
        _ = data.shards


@pytest.mark.slow
def test_a_loader_streams_the_batches_it_would_read_locally(clone, store, published):
    from shardmill import Loader

    def epoch(data):
        loader = Loader(data, max_tokens=2048, window="200kB", row_ids=True)
        return [(batch["row_id"].tolist(), batch["text"].tolist()) for batch in loader]

    assert epoch(Dataset(clone, cache_size="300kB")) == epoch(Dataset(published / "project"))


def test_whole_shards_are_fetched_on_request(clone, store, published):
    fetched, built = Dataset(clone).shards, Dataset(published / "project").shards
    assert [path.read_bytes() for path in fetched] == [path.read_bytes() for path in built]


def test_flipped_bytes_in_every_cache_entry_are_fetched_again(clone, rows):
    Dataset(clone).to_arrow()
    sound = contents(default_cache_folder() / "v1" / "objects")
    for path in entries():
        flip(path)
    assert Dataset(clone).to_arrow() == rows
    assert contents(default_cache_folder() / "v1" / "objects") == sound


def test_a_cache_that_cannot_be_written_does_not_stop_streaming(clone, rows, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert Dataset(clone, cache_dir=tmp_path / "file").to_arrow() == rows
    assert caplog.text.count("Streaming without the cache") == 1


@pytest.mark.parametrize("fault", ["busy", "cut", "flip", "ignore range"])
def test_passing_faults_do_not_change_the_rows(clone, store, rows, fault):
    counts = {}

    def twice_each(request):
        key = (request.path.partition("?")[0], request.headers["Range"])
        return fault if next(counts.setdefault(key, itertools.count())) < 2 else None

    store.fault = twice_each
    assert Dataset(clone).to_arrow() == rows


def test_blocks_end_in_their_room_from_the_remote_and_from_a_damaged_cache(clone, store, published):
    ids, reader = [5, 0, 1, 9], Dataset(clone).reader
    expected = Dataset(published / "project").reader.read_blocks(0, ids)
    size, faults = int(reader.blocks(0)["size"][ids].sum()), ["flip", "flip"]
    store.fault = lambda request: faults.pop() if faults else None
    for turn in ("remote", "cache", "damaged cache"):
        if turn == "damaged cache":
            for path in entries():
                flip(path)
        room = bytearray(size)
        blocks = reader.read_blocks(0, ids, room=lambda _, room=room: memoryview(room))
        assert blocks == expected
        room[:] = bytes(size)
        assert not any(origin for block in blocks for origin in block["__origin"].to_pylist())


def test_a_connection_that_the_server_closed_is_replaced_without_boto3(clone, store, rows):
    data, asked = Dataset(clone), []
    store.fault = lambda request: asked.append(request)
    data.reader.blocks(0)
    for connection in {request.connection for request in asked}:
        connection.shutdown(socket.SHUT_RDWR)
    asked.clear()
    assert data[0] == rows.to_pylist()[0]
    assert ["X-Amz-Signature" in request.path for request in asked] == [True]


def test_a_stalled_request_is_abandoned_and_made_again(clone, store, rows):
    data, faults = Dataset(clone), ["stall", "stall"]
    data.reader.blocks(0)
    store.fault = lambda request: faults.pop() if faults else None
    assert (data[0], faults) == (rows.to_pylist()[0], [])


def test_a_bucket_that_refuses_signed_urls_still_streams(clone, store, rows):
    store.fault = lambda request: None if request.headers["Authorization"] else "denied"
    assert Dataset(clone).to_arrow() == rows


def test_ranges_use_a_version_4_signed_url(clone, store):
    data, asked = Dataset(clone), []
    data.reader.blocks(0)
    store.fault = lambda request: asked.append(request.path)
    data[0]
    assert len(asked) == 1
    assert "X-Amz-Algorithm=AWS4-HMAC-SHA256" in asked[0]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_https_needs_a_trusted_certificate(clone, store, rows, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=test -addext"
    run(tmp_path, "openssl", *request.split(), "subjectAltName=IP:127.0.0.1")
    store.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    store.tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    config = clone / ".dvc" / "config.local"
    untrusting = config.read_text().replace("http:", "https:")
    config.write_text(f"{untrusting}ssl_verify = {tmp_path / 'crt'}\n")
    data, asked = Dataset(clone), []
    data.reader.blocks(0)
    store.fault = lambda request: asked.append(request.path)
    assert data[0] == rows.to_pylist()[0]
    assert ["X-Amz-Signature" in path for path in asked] == [True]

    config.write_text(untrusting)
    with pytest.raises(Error, match="certificate is not trusted"):
        Dataset(clone)[2000]


@pytest.mark.parametrize("fault", ["denied", "busy"])
def test_a_lasting_fault_names_the_object_and_no_secret(clone, store, fault, caplog):
    data = Dataset(clone)
    data.reader.blocks(0)
    store.fault = lambda request: fault
    with pytest.raises(Error, match="s3://bucket/dvc/files/md5/") as raised:
        data[0]
    said = f"{raised.value} {caplog.text} {data!r} {data.record()}"
    assert "hunter2" not in said
    assert "Signature" not in said


def test_a_corrupt_remote_object_is_fetched_again_then_refused_by_name(clone, store):
    data = Dataset(clone)
    shard, block = data.reader.generations[0].shards[0], data.reader.blocks(0)[0]
    flip(object_in(store.folder, shard.md5), int(block["offset"]) + 200)
    store.sent.clear()
    with pytest.raises(Error, match=f"{shard.path} is corrupt on the remote.*{shard.md5[2:]}"):
        data[0]
    assert len(store.sent) == 3
    assert not [path for path in entries() if path.name.startswith(shard.md5)]


@pytest.mark.parametrize("damage", [flip, lambda path: path.write_bytes(b""), lambda p: p.unlink()])
@pytest.mark.slow
def test_damage_to_any_remote_object_is_refused_or_harmless(clone, rows, damage, tmp_path):
    refused = 0
    (tmp_path / "no cache").touch()
    for path in sorted((clone.parent / "remote").glob("files/md5/*/*")):
        sound = path.read_bytes()
        path.chmod(0o644)
        damage(path)
        try:
            assert Dataset(clone, cache_size=1, cache_dir=tmp_path / "no cache").to_arrow() == rows
        except Error as error:
            assert path.name in str(error)
            refused += 1
        path.write_bytes(sound)
    assert refused >= 5


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_compressed_shards_stream_the_same_rows_in_fewer_bytes(tmp_path, codec):
    files = {"a.parquet": {"text": [f"{n} " + "again and " * 100 for n in range(3000)]}}
    plain = Dataset(build(tmp_path / "plain", files)).to_arrow()
    root = build(tmp_path / "packed", files, shuffle={"compression": codec})
    for file in Dataset(root).reader.manifest.files():
        object_in(tmp_path / "remote", file.md5).parent.mkdir(parents=True, exist_ok=True)
        (root / file.path).rename(object_in(tmp_path / "remote", file.md5))
    shutil.rmtree(root / ".shardmill")
    assert Dataset(root, remote=str(tmp_path / "remote")).to_arrow() == plain
    assert 0 < sum(path.stat().st_size for path in entries()) < plain.nbytes / 3


@pytest.mark.slow
def test_scattered_blocks_stream_on_many_threads_with_256_descriptors(clone, store):
    code = """
import resource
from concurrent.futures import ThreadPoolExecutor
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from shardmill import Dataset
reader = Dataset(".").reader
def rows(lane):
    return sum(map(len, reader.read_blocks(0, range(lane, len(reader.blocks(0)), 24))))
print(sum(ThreadPoolExecutor(24).map(rows, range(24))))
"""
    done = run(clone, sys.executable, "-c", code)
    assert done.stdout == "3000\n"
    assert "open files" not in done.stderr
