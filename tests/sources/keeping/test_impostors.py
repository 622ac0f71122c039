import pytest

from shardmill import Error
from tests.sources.sites import sha256

PAGE = "\n<!DOCTYPE html>\n<title>Sign in</title>"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid {sha256(b'')}\nsize 12\n"


@pytest.fixture(params=["local", "web", "bucket"])
def offer(request, site, server):
    """Puts a file in one kind of source, and returns its address."""

    def put(name, content):
        if request.param == "web":
            return server.put(name, content)
        if request.param == "local":
            site.write({name: content})
            return f"raw/{name}"
        client, bucket = request.getfixturevalue("s3")
        client.put_object(Bucket=bucket, Key=name, Body=content)
        return f"s3://{bucket}/{name}"

    return put


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", PAGE.encode(), "a web page"),
        ("a.tsv", b"<head>\n<title>Sign in</title>", "a web page"),
        ("download", PAGE.encode("utf-8-sig"), "a web page"),
        ("a.csv", "<?xml version='1.0'?><!-- x -->\n<HTML>".encode("utf-16"), "a web page"),
        ("a.parquet", POINTER.encode(), "a Git LFS pointer"),
        ("a.txt", POINTER.replace("\n", "\r\n").encode(), "a Git LFS pointer"),
    ],
    ids=range(6),
)
def test_a_page_or_a_pointer_is_not_pinned_unless_it_is_declared(site, offer, name, content, cause):
    url = offer(name, content)
    with pytest.raises(Error, match=f"{url} is {cause}"):
        site.use(url).download()
    assert not site.pins and not site.litter()
    assert site.use({"url": url, "checksum": sha256(content)}).download()


def test_pages_are_pinned_where_they_are_the_data_or_one_bad_row(site):
    site.write({"a/p.html": PAGE, "a/1.jpg": PAGE, "a/q.txt": "<b>x</b>", "b/p.txt": PAGE})
    assert len(site.use("raw/a", {"url": "raw/b", "options": {"unit": "file"}}).download()) == 4


def test_a_table_whose_first_column_is_named_head_is_no_page(site):
    assert site.write({"a.tsv": "<head>\t<relation>\t<tail>\na\tis\tb\n"}).use("raw").download()


def test_a_mirror_stands_in_for_a_sign_in_page(site, server):
    entry = {"url": server.put("a.txt", PAGE), "mirrors": [server.put("b.txt", "data")]}
    assert site.use(entry).download() == {"train/a.txt": b"data"}
