import pytest

from shardmill.base.errors import Error
from tests.sources.sites import noise

CONTENT = noise(300_000)


@pytest.fixture
def bucket(s3):
    client, name = s3

    class Bucket:
        url = f"s3://{name}"

        def put(self, objects, **options):
            for key, content in objects.items():
                client.put_object(Bucket=name, Key=key, Body=content, **options)

        def remove(self, key):
            client.delete_object(Bucket=name, Key=key)

    return Bucket()


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("data/a.csv", ["a.csv"]),
        ("data", ["a.csv", "empty.txt", "sub/b c+.csv"]),
        ("data/", ["a.csv", "empty.txt", "sub/b c+.csv"]),
        ("data/*.csv", ["a.csv"]),
        ("data/**/*.csv", ["a.csv", "sub/b c+.csv"]),
        ("data/s*", ["sub/b c+.csv"]),
    ],
)
def test_objects_prefixes_and_globs(site, bucket, path, names):
    objects = {"a.csv": b"a", "sub/b c+.csv": b"b", "empty.txt": b"", "sub/": b"", ".hidden": b"h"}
    bucket.put({f"data/{name}": content for name, content in objects.items()})
    bucket.put({"data-old/c.csv": b"c"})
    found = site.use(f"{bucket.url}/{path}").download()
    assert found == {f"train/{name}": objects[name] for name in names}


def test_a_partition_brings_its_delta_tables_log(site, s3):
    from moto.s3.models import s3_backends

    names = ["_delta_log/0.json", "day=1/a.parquet", "day=2/a.parquet"]
    for name in names:
        s3_backends["123456789012"]["aws"].put_object(s3[1], f"table/{name}", b"x")
    found = site.use(f"s3://{s3[1]}/table/day=1").download()
    assert sorted(found) == [f"train/{name}" for name in names[:2]]


def test_a_prefix_is_listed_past_a_thousand_keys(site, s3):
    from moto.s3.models import s3_backends

    backend = s3_backends["123456789012"]["aws"]
    for number in range(1100):
        backend.put_object(s3[1], f"p/{number:04}.txt", b"x")
    assert len(site.use(f"s3://{s3[1]}/p/").look_again(dry_run=True).added) == 1100
    assert len(site.use(f"s3://{s3[1]}/p/*99.txt").download()) == 11


def test_a_large_object_comes_in_ranges(site, bucket, small_parts):
    bucket.put({"f.bin": CONTENT})
    assert site.use(f"{bucket.url}/f.bin").download() == {"train/f.bin": CONTENT}


def test_a_public_bucket_on_an_entrys_own_endpoint_resumes_through_faults(site, server):
    script = [503, 500, 500, "drop"]
    content = noise(1_000_000)
    server.put("public/f.bin", content, script=script, cut=600_000)
    entry = {"url": "s3://public/f.bin", "endpoint_url": server.url, "anonymous": True}
    assert site.use(entry).download() == {"train/f.bin": content}
    assert server.sent < 1.1 * len(content)
    assert not any("Authorization" in request.headers for request in server.requests)


def test_a_refusal_is_not_retried(site, server):
    server.put("private/f.bin", CONTENT, script=[403] * 9)
    with pytest.raises(Error, match="s3://private/f.bin: S3 answered 403.*credentials"):
        site.use({"url": "s3://private/f.bin", "endpoint_url": server.url}).download()
    assert len(server.gets) == 1


def test_only_a_refresh_sees_new_changed_and_removed_objects(site, bucket):
    bucket.put({"a.csv": b"a", "b.csv": b"b", "c.csv": b"c"})
    first = site.use(bucket.url).download()
    bucket.put({"b.csv": b"B", "d.csv": b"dd"})
    bucket.remove("c.csv")
    assert site.download() == first
    changes = site.look_again()
    assert (changes.added, changes.changed, changes.removed, changes.download_bytes) == (
        ["train/d.csv"],
        ["train/b.csv"],
        ["train/c.csv"],
        3,
    )
    assert site.download() == {"train/a.csv": b"a", "train/b.csv": b"B", "train/d.csv": b"dd"}
    assert site.look_again().download_bytes == 0


def test_a_prefix_from_the_environment_stays_out_of_the_lock(site, bucket, monkeypatch):
    bucket.put({"hunter2/a.csv": b"a"})
    monkeypatch.setenv("DATA_URL", f"{bucket.url}/hunter2")
    site.use({"url_env": "DATA_URL"}).download()
    site.lose("data", ".shardmill")
    assert site.download() == {"train/a.csv": b"a"}
    assert site.pins["train/a.csv"].address == "$DATA_URL/a.csv"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["other/a.csv"], "no file matches s3://"),
        (["p/a", "p/a/b"], "a names both a file and a folder"),
        (["p/x/../../../a.csv"], "cannot be a source"),
    ],
)
def test_keys_that_cannot_be_files_are_refused(site, s3, keys, message):
    from moto.s3.models import s3_backends

    for key in keys:
        s3_backends["123456789012"]["aws"].put_object(s3[1], key, b"x")
    with pytest.raises(Error, match=message):
        site.use(f"s3://{s3[1]}/p/").download()


def test_a_missing_bucket_is_named(site, s3):
    with pytest.raises(Error, match="s3://no-such/a/: S3 answered 404 NoSuchBucket"):
        site.use("s3://no-such/a/").download()
