import pytest

from shardmill import Error
from tests.building import build

SOURCES = {split: [{"url": f"raw/{split}"}] for split in ("train", "test")}


@pytest.mark.parametrize("split", SOURCES)
@pytest.mark.parametrize("max_bad", [0, 1])
def test_an_error_names_the_split_where_two_have_a_file_of_one_name(tmp_path, split, max_bad):
    good, bad = "x,y\n1,2\n", "x,y\n1,2\n1,2,3\n"
    files = {f"{name}/a.csv": bad if name == split or max_bad else good for name in SOURCES}
    # With one allowed, it is the second in the build's order that is too many.
    with pytest.raises(Error, match=f"^{'test' if max_bad else split}: a.csv, line 3: "):
        build(tmp_path, files, sources=SOURCES, rows={"max_bad": max_bad})
