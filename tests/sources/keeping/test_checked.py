import os
import shutil
import time
from pathlib import Path

import pytest

from shardmill.base.errors import Error
from shardmill.sources import checksum
from shardmill.sources.keeping.checked import forget_last_pass
from tests.sources.sites import flip_a_byte


@pytest.fixture
def hashed(monkeypatch):
    names, check = [], checksum._check

    def noting(exchange, file):
        names.append(Path(file.name).name)
        return check(exchange, file)

    monkeypatch.setattr(checksum, "_check", noting)
    return names


def rot(path):
    """Damage a file as a failing disk would, which leaves its time alone."""
    before = path.stat()
    flip_a_byte(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_is_not_read_again_when_it_arrives_or_when_another_does(site, hashed):
    site.write({"a.csv": "aaa"}).download()
    site.write({"b.csv": "bbb"}).download()
    assert "a.csv" not in hashed


def test_a_download_that_is_a_copy_is_read_once(site, hashed):
    site.write({"a.csv": "aaa"}).run("download")
    (path := site.root / "data/downloads/train/a.csv").unlink()
    shutil.copyfile(site.root / "raw/a.csv", path)
    time.sleep(0.05)
    site.run("checksum")
    (site.root / "data/downloads").rename(site.root / "kept")
    site.write({"b.csv": "bbb"}).run("download")
    (site.root / "kept/train/a.csv").replace(path)
    site.run("checksum")
    assert hashed.count("a.csv") == 1


def test_a_write_to_an_old_file_is_found(site):
    site.write({"a.csv": "aaa"}).download()
    site.write({"b.csv": "bbb"}).run("download")
    flip_a_byte(site.root / "data/downloads/train/a.csv")
    with pytest.raises(Error, match=r"a\.csv does not match"):
        site.run("checksum")


@pytest.mark.parametrize("cause", ["edit", "compaction", "options", "force"])
def test_silent_damage_is_found_before_the_bytes_are_used_again(site, cause):
    site.write({"a.csv": "aaa", "b.csv": "bbb"}).download()
    rot(site.root / "data/downloads/train/a.csv")
    site.write({"c.csv": "ccc"}).download()
    site.write({"b.csv": "new"} if cause == "edit" else {"d.csv": "ddd"})
    if cause == "compaction":
        site.look_again(compact=True)
    elif cause == "options":
        site.use({"url": "raw", "options": {"delimiter": ";"}})
    elif cause == "force":
        forget_last_pass(site.project)
    with pytest.raises(Error, match=r"a\.csv does not match"):
        site.download()
