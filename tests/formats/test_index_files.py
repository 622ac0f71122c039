import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Error
from shardmill.compute.buckets import make_buckets
from shardmill.formats import index_files

LENGTHS = np.array([3, 300, 0, 7, 7, 41])
BLOCK_ROWS = np.array([4, 2])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    index_files.write_lengths(folder / "lengths", [LENGTHS[:1], LENGTHS[1:]], 300, seed=5)
    index_files.write_buckets(folder / "buckets", make_buckets([LENGTHS], BLOCK_ROWS, 2))
    return folder


def read(kind, path):
    if kind == "lengths":
        return index_files.read_lengths(path, "the file", len(LENGTHS))[0]
    return index_files.read_buckets(path, "the file", BLOCK_ROWS)


def test_version_1_keeps_its_bytes(folder):
    assert (folder / "lengths").read_bytes() == b"shardmill length" + bytes.fromhex(
        "01000000 02000000 0300 2c01 0000 0700 0700 2900 1faae6cf81271b10"
    )
    numbers = [2, 5, 41, 300, 0, 3, 7, 41, 300, 1, 1, 2, 1, 1]
    assert (folder / "buckets").read_bytes() == (
        b"shardmill bucket\1\0\0\0\1\0\0\0" + np.array(numbers, "<i8").tobytes() + b"\3\1\2\0"
    )
    assert read("lengths", folder / "lengths").tolist() == LENGTHS.tolist()
    assert read("buckets", folder / "buckets").histograms.tolist() == [[3, 1], [2, 0]]


@pytest.mark.parametrize("kind", ["lengths", "buckets"])
def test_a_newer_version_is_refused(folder, tmp_path, kind):
    content = bytearray((folder / kind).read_bytes())
    content[16] = 2
    (tmp_path / kind).write_bytes(content)
    with pytest.raises(Error, match="format version 2.*Upgrade"):
        read(kind, tmp_path / kind)


@settings(max_examples=200)
@given(
    st.sampled_from(["lengths", "buckets"]),
    st.integers(0, 140),
    st.binary(max_size=8),
    st.integers(0, 150),
)
def test_a_mangled_file_is_read_consistently_or_refused(folder, kind, start, inserted, removed):
    content = (folder / kind).read_bytes()
    removed = removed if removed > 100 else len(inserted)
    (folder / "mangled").unlink(missing_ok=True)
    (folder / "mangled").write_bytes(content[:start] + inserted + content[start + removed :])
    try:
        found = read(kind, folder / "mangled")
    except Error as error:
        assert "the file" in str(error)
    else:
        assert (len(found) if kind == "lengths" else found.histograms.sum()) == len(LENGTHS)
