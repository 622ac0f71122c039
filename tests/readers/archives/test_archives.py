import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from shardmill.base.errors import Error
from shardmill.readers import limits
from tests.readers import samples
from tests.readers.reading import read_all
from tests.readers.samples import tar_of, zip_of

CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}
PACKERS = {"zip": zip_of, "tar": tar_of}
TABLE = b"a,b\n" + b"".join(b"x,%d\n" % number for number in range(500))
NUMBERS = list(map(str, range(500)))


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed_files_and_tars_unpack(tmp_path, suffix):
    compress, table = CODECS[suffix], pa.table({"b": NUMBERS})
    for files in (
        {f"a.csv.{suffix}": compress(TABLE[:99]) + compress(TABLE[99:])},
        {f"a.tar.{suffix}": compress(tar_of({"a.csv": TABLE}))},
        {f"a.parquet.{suffix}": compress(samples.parquet(table))},
        {"download": compress(tar_of({"a.csv": TABLE}))},
        {f"unpacked-in-transit.csv.{suffix}": TABLE},
    ):
        assert read_all(tmp_path, files).column("b") == NUMBERS
    assert not list((tmp_path / ".scratch").iterdir())


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed_file_cut_short_is_refused(tmp_path, suffix):
    with pytest.raises(Error, match=f"a.csv.{suffix} cannot be read"):
        read_all(tmp_path, {f"a.csv.{suffix}": CODECS[suffix](TABLE)[:-9]})


@pytest.mark.parametrize("kept", [700, 1024, 1100, 2048])
def test_tar_cut_short_is_refused_even_between_members(tmp_path, kept):
    content = tar_of({"a.txt": "a" * 400, "b.txt": "b" * 400, "c.txt": "c"})
    with pytest.raises(Error, match="a.tar cannot be read"):
        read_all(tmp_path, {"a.tar": content[:kept]})


@pytest.mark.parametrize("kind", PACKERS)
def test_top_folder_and_litter_are_ignored(tmp_path, kind):
    litter = ["__MACOSX/pets/cat/._1.png", "pets/.DS_Store", "pets/cat/Thumbs.db", "README.md"]
    members = {"pets/dog/1.png": b"d", "./pets/cat/1.png": b"c", **dict.fromkeys(litter, b"?")}
    result = read_all(tmp_path, {f"a.{kind}": PACKERS[kind](members)})
    assert result.rows == [{"image": b"c", "label": "cat"}, {"image": b"d", "label": "dog"}]
    assert result.places[0] == f"a.{kind}/pets/cat/1.png"


@pytest.mark.parametrize("kind", PACKERS)
def test_members_chooses_and_says_when_nothing_matches(tmp_path, kind):
    files = {f"a.{kind}": PACKERS[kind]({"set/train.csv": TABLE, "set/test.csv": "a,b\ny,z\n"})}
    assert read_all(tmp_path, files, members=["test.*"]).column("b") == ["z"]
    with pytest.raises(Error, match="matches nothing.*set/train.csv"):
        read_all(tmp_path, files, members=["valid.*"])


@pytest.mark.parametrize("kind", PACKERS)
@pytest.mark.parametrize("name", ["../a.csv", "x/../../a.csv", "/a.csv", "..\\a.csv", "C:\\a.csv"])
def test_member_outside_the_archive_is_refused(tmp_path, kind, name):
    with pytest.raises(Error, match="points outside"):
        read_all(tmp_path, {f"a.{kind}": PACKERS[kind]({name: TABLE})})


def test_link_reaches_only_files_in_the_archive(tmp_path):
    inside = tar_of({"x/a.txt": "hi"}, links={"y/b.txt": "../x/a.txt"})
    assert read_all(tmp_path, {"a.tar": inside}, members=["b.txt"]).column("text") == ["hi"]
    (tmp_path / "private.txt").write_text("private")
    with pytest.raises(Error, match="not a file in the archive"):
        read_all(tmp_path, {"a.tar": tar_of({}, links={"b.txt": str(tmp_path / "private.txt")})})


@pytest.mark.parametrize("suffix", ["zip", "npz", "tar", *CODECS])
def test_expansion_past_the_limit_is_refused_until_allowed(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    text = b"a" * 100_000
    if suffix in CODECS:
        files = {f"a.txt.{suffix}": CODECS[suffix](text)}
    else:
        content = {
            "zip": zip_of({"a.txt": text}),
            "npz": samples.npz(a=[text]),
            "tar": tar_of({"a.txt": text}, links={f"{i}.txt": "a.txt" for i in range(20)}),
        }
        files = {f"a.{suffix}": content[suffix]}
    with pytest.raises(Error, match="over 10 times.*options.max_expansion"):
        read_all(tmp_path, files, max_expansion=10)
    assert read_all(tmp_path, files, max_expansion=100_000).rows


def test_archives_nest_only_so_deep(tmp_path):
    content = zip_of({"b.tar": tar_of({"c.zip": zip_of({"a.csv.gz": gzip.compress(TABLE)})})})
    assert read_all(tmp_path, {"a.zip": content}).places[0] == "a.zip/b.tar/c.zip/a.csv.gz, line 2"
    with pytest.raises(Error, match="nested more than 3"):
        read_all(tmp_path, {"a.zip": zip_of({"a.zip": content})})


def test_unknown_file_and_spreadsheet_say_what_to_do(tmp_path):
    with pytest.raises(Error, match="iris.data.*Set `format`"):
        read_all(tmp_path, {"iris.data": TABLE})
    assert read_all(tmp_path, {"iris.data": TABLE}, format="csv").column("b") == NUMBERS
    with pytest.raises(Error, match="Save it as .xlsx or CSV"):
        read_all(tmp_path, {"a.ods": zip_of({"content.xml": "<a/>"})})


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "txt", "parquet", "npz", "csv.gz"])
def test_empty_file_gives_no_rows(tmp_path, suffix):
    result = read_all(tmp_path, {f"a.{suffix}": b""})
    assert not result.rows and not result.bad
