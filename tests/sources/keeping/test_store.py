import errno
import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill.base.errors import Error
from shardmill.sources.keeping.downloads import Downloads
from tests.sources.sites import Site, flip_a_byte, noise, sha256

OFFLINE = {"offline": True}


def start_download(site):
    return subprocess.Popen([sys.executable, "-m", "shardmill", "stage", "download"], cwd=site.root)


def test_a_pinned_build_makes_no_request_and_ignores_new_content(site, server):
    site.use(server.put("a.csv", "old")).download()
    server.put("a.csv", "new")
    server.requests.clear()
    site.lose("data")
    assert site.download() == {"train/a.csv": b"old"}
    site.lose(".shardmill")
    assert site.download() == {"train/a.csv": b"old"}
    assert not server.requests


@pytest.mark.parametrize("new", [b"new", b"longer"])
def test_lost_pinned_content_is_never_replaced_silently(site, server, new):
    site.use(server.put("a.csv", "old")).download()
    server.put("a.csv", new)
    site.lose("data", ".shardmill")
    with pytest.raises(Error, match=f"{sha256(b'old')}, found {sha256(new)}.*dvc pull.*refresh"):
        site.download()


def test_a_new_checksum_in_params_takes_the_new_content(site, server):
    url = server.put("a.csv", "old")
    site.use(url).download()
    server.requests.clear()
    site.use({"url": url, "checksum": hashlib.md5(b"old").hexdigest()}).download()
    assert not server.requests
    server.put("a.csv", "new")
    assert site.use({"url": url, "checksum": sha256(b"new")}).download() == {"train/a.csv": b"new"}


@pytest.mark.parametrize("etag", [True, False])
def test_deleting_the_lock_pins_afresh(site, server, etag):
    site.use(server.put("a.csv", "old", etag=etag)).download()
    server.put("a.csv", "new", etag=etag)
    (site.root / "sources.lock").unlink()
    assert site.download() == {"train/a.csv": b"new"}


def test_only_the_damaged_download_is_fetched_again(site, server):
    whole = site.use(server.put("a.csv", "aaa"), server.put("b.csv", "bbb")).download()
    flip_a_byte(site.root / "data/downloads/train/b.csv")
    server.requests.clear()
    assert site.download() == whole
    assert [request.target for request in server.requests] == ["/b.csv"]


def test_finished_downloads_survive_a_failed_run(site, server):
    site.use(server.put("a.csv", "aaa"), server.put("b.csv", "bbb", script=[404]))
    with pytest.raises(Error, match="404"):
        site.download()
    assert len(site.download()) == 2
    assert server.sent == 6


def test_two_splits_of_one_archive_cost_one_download(site, server):
    url = server.put("all.zip", "zip")
    assert len(site.use(url, test=[url]).download()) == 2
    assert len(server.gets) == 1


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_killed_download_resumes_and_leaves_no_litter(site, server, is_damaged):
    content = noise(3_000_000)
    site.use(server.put("f.bin", content, script=["drop", "stall"], cut=1_000_000))
    with start_download(site) as process:
        assert server.stalled.wait(120)
        process.kill()
    assert not (site.root / "data/downloads").exists()
    if is_damaged:
        flip_a_byte(max(site.litter(), key=lambda path: path.stat().st_size))
    server.requests.clear()
    assert site.download() == {"train/f.bin": content}
    assert (server.sent <= 2_000_001) != is_damaged
    assert not site.litter()


def test_a_full_disk_keeps_what_had_arrived(site, server, monkeypatch):
    content, pwrite = noise(2_000_000), os.pwrite

    def filling(descriptor, data, offset):
        if offset > 1_000_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(descriptor, data, offset)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "pwrite", filling)
        site.use(server.put("f.bin", content)).download()
    server.requests.clear()
    assert site.download() == {"train/f.bin": content}
    assert server.sent <= 1_000_001


def test_processes_that_share_a_store_download_each_file_once(tmp_path, server):
    content = noise(200_000)
    urls = [
        server.put(f"{n}.bin", content + bytes([n]), etag=n, bytes_per_second=10**6) for n in (0, 1)
    ]
    sites = [Site(tmp_path / name).use(*urls, runtime={"store": "../store"}) for name in "abc"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda site: start_download(site).wait(120), sites)) == [0, 0, 0]
    assert server.sent == 2 * (len(content) + 1)
    assert sites[0].download() == sites[1].download() == sites[2].download()
    assert (tmp_path / "store/sha256").is_dir()


def test_a_damaged_file_in_the_shared_store_is_replaced(tmp_path, server):
    url, runtime = server.put("a.csv", "aaa"), {"store": str(tmp_path / "store")}
    Site(tmp_path / "a").use(url, runtime=runtime).download()
    (path,) = (tmp_path / "store").glob("sha256/*/*")
    before = path.stat()
    flip_a_byte(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Site(tmp_path / "b").use(url, runtime=runtime).download() == {"train/a.csv": b"aaa"}
    assert path.read_bytes() == b"aaa"


def test_a_read_only_store_is_read_and_not_written(tmp_path, server, monkeypatch):
    old, new = server.put("old.csv", "old"), server.put("new.csv", "new")
    runtime, prepare = {"store": str(tmp_path / "store")}, Downloads.prepare
    Site(tmp_path / "a").use(old, runtime=runtime).download()
    before = sorted((tmp_path / "store").rglob("*"))

    def refusing(store):  # permissions do not bind root, who often runs the tests
        if store.folder == tmp_path / "store":
            raise OSError(errno.EROFS, "Read-only file system")
        prepare(store)

    monkeypatch.setattr(Downloads, "prepare", refusing)
    server.requests.clear()
    site = Site(tmp_path / "b").use(old, runtime=runtime | OFFLINE)
    assert site.download() == {"train/old.csv": b"old"}
    assert not server.requests
    assert len(Site(tmp_path / "c").use(old, new, runtime=runtime).download()) == 2
    assert [request.target for request in server.gets] == ["/new.csv"]
    assert sorted((tmp_path / "store").rglob("*")) == before


def test_offline_lists_what_is_missing_then_uses_files_placed_by_name(site, server, caplog):
    a, b = server.put("a.csv", "aaa"), server.put("b.csv", "bbb")
    site.use({"url": a, "checksum": sha256(b"aaa")}, b, runtime=OFFLINE | {"store": "placed"})
    (site.root / "placed").mkdir()
    (site.root / "placed/a.csv").write_text("bad")
    with pytest.raises(Error) as failure:
        site.download()
    assert f"a.csv  {a}  {sha256(b'aaa')}\n  b.csv  {b}  not pinned" in str(failure.value)
    assert sha256(b"bad") in caplog.text
    (site.root / "placed/a.csv").write_text("aaa")
    (site.root / "placed/b.csv").write_text("bbb")
    assert site.download() == {"train/a.csv": b"aaa", "train/b.csv": b"bbb"}
    assert site.look_again().describe() == "No source has changed."
    assert not server.requests
    assert [path.stat().st_nlink for path in (site.root / "placed").iterdir()] == [1, 1]


def test_offline_reads_a_mirror_that_is_a_local_path(site, server, tmp_path):
    (mirror := tmp_path / "mirror").mkdir()
    (mirror / "a.csv").write_text("aaa")
    site.use({"url": server.put("a.csv", "aaa"), "mirrors": [str(mirror)]}, runtime=OFFLINE)
    assert site.download() == {"train/a.csv": b"aaa"}
    assert not server.requests


def test_offline_never_gives_two_addresses_the_one_placed_file(site, server):
    urls = [server.put(f"{split}/data.csv", split) for split in ("train", "test")]
    site.use(urls[0], test=[urls[1]], runtime=OFFLINE | {"store": "placed"})
    (site.root / "placed").mkdir()
    (site.root / "placed/data.csv").write_text("train")
    with pytest.raises(Error, match="test/data.csv  http"):
        site.download()
    for split in ("train", "test"):
        (site.root / "placed" / split).mkdir()
        (site.root / "placed" / split / "data.csv").write_text(split)
    assert site.download() == {"train/data.csv": b"train", "test/data.csv": b"test"}


@pytest.mark.slow
def test_dvc_heals_a_damaged_download_and_a_clone_rebuilds_after_the_source_changed(
    tmp_path, server
):
    site = Site(tmp_path / "origin").use(server.put("a.csv", "old"), server.put("b.csv", "bbb"))
    (site.root / "dvc.yaml").write_text(
        "stages:\n download:\n  cmd: shardmill stage download\n"
        "  outs: [data/downloads, sources.lock: {cache: false, persist: true}]\n"
        "  params: [sources]\n"
    )

    def shell(folder, script):
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, timeout=300)

    shell(site.root, "git init -q; dvc init -q; dvc config cache.type hardlink; dvc repro -q")
    flip_a_byte(site.root / "data/downloads/train/b.csv")
    with pytest.raises(Error, match="b.csv does not match sources.lock"):
        site.run("checksum")
    server.requests.clear()
    shell(site.root, "dvc repro -q")
    assert [request.target for request in server.gets] == ["/b.csv"]

    shell(site.root, "dvc remote add -d r ../remote; dvc push -q; echo .shardmill >.gitignore")
    shell(site.root, "git add .; git commit -qm data; git clone -q . ../clone")
    server.put("a.csv", "new")
    server.requests.clear()
    shell(tmp_path / "clone", "dvc pull -q; dvc repro -f; git diff --exit-code")
    assert (tmp_path / "clone/data/downloads/train/a.csv").read_text() == "old"
    assert (tmp_path / "clone/data/downloads/train/b.csv").read_text() == "bbb"
    assert not server.requests
