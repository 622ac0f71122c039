"""`format: bytes`: any file is a row."""

import gzip

import pytest

import shardmill
from shardmill.base.errors import Error
from tests.building import build
from tests.packing import pack_names, small_packs  # noqa: F401
from tests.readers.reading import read_all
from tests.readers.samples import png, tar_of, zip_of

# Under any other format these would be samples, pairs, conversions, archives or tables.
FILES = {
    "run/1.mp4": b"\0\0\0\x18ftyp",
    "run/1.json": b'{"a": 1}',
    "run/1.png": png(1),
    "sit/a.csv": b"a\n1\n2\n",
    "sit/a.parquet": b"PAR1",
    "sit/b.gz": gzip.compress(b"kept packed", mtime=0),
    "sit/c.docx": zip_of({"word/document.xml": "<p/>"}),
    "sit/no suffix": b"\xff",
    "sit/x_0.npy": b"x",
    "sit/y_0.npy": b"y",
}
TABLE = "file_name,text\nsit/c.docx,a letter\nrun/1.mp4,a clip\nsit/a.csv,a table\n"
WRAPPINGS = {
    "loose": lambda files: files,
    "zip": lambda files: {"all.zip": zip_of(files)},
    "tar.gz": lambda files: {"all.tar.gz": gzip.compress(tar_of(files))},
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_each_file_is_a_row_as_it_is_with_its_folder_as_the_label(tmp_path, wrap):
    files = FILES | {"README.md": "About", "run/.DS_Store": "?"}
    found = read_all(tmp_path, wrap(files), format="bytes", file_column="file")
    assert found.rows == [
        {"bytes": FILES[name], "label": name[:3], "file": name} for name in sorted(FILES)
    ]


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
@pytest.mark.parametrize("name", ["metadata.csv", "clips.csv"])
@pytest.mark.parametrize("is_inside", [True, False])
def test_a_table_names_the_files(tmp_path, wrap, name, is_inside):
    files = wrap(FILES | {name: TABLE}) if is_inside else wrap(FILES) | {name: TABLE}
    options = {} if name == "metadata.csv" else {"table": name}
    found = read_all(tmp_path, files, format="bytes", **options)
    assert found.column("text") == ["a letter", "a clip", "a table"]
    assert found.column("bytes") == [FILES[name] for name in found.column("file_name")]


def test_a_missing_or_empty_file_is_a_bad_record(tmp_path):
    table = "video_file_name\na.mp4\nb.mp4\nc.mp4\n"
    found = read_all(tmp_path, {"metadata.csv": table, "a.mp4": b"a", "b.mp4": b""}, format="bytes")
    assert found.column("video") == [b"a"]
    empty, missing = (record.reason for record in found.bad)
    assert "empty" in empty and "not among the source's files" in missing


def test_a_metadata_table_that_names_no_file_is_refused_with_the_way_out(tmp_path):
    files = {"metadata.csv": "a,b\nx,y\n", "a.mp4": b"a"}
    with pytest.raises(Error, match="layout: plain"):
        read_all(tmp_path, files, format="bytes")
    assert len(read_all(tmp_path, files, format="bytes", layout="plain").rows) == 2


def test_many_files_are_packed_and_reach_a_batch(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.mp4": bytes([n]) * 20 for n in range(24)}
    entry = {"url": "raw", "format": "bytes", "options": {"column_names": ["video"]}}
    root = build(tmp_path, files, sources={"train": [entry]})
    assert pack_names(root)
    data = shardmill.Dataset(root, "train")
    assert data.columns["video"].type == "bytes"
    (batch,) = shardmill.Loader(data, batch_size=24)
    found = dict(zip(batch["video"], batch["label"].tolist(), strict=True))
    assert found == {bytes([n]) * 20: n % 2 for n in range(24)}
