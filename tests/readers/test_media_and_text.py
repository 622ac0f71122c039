import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.readers.reading import SHAPE, TYPE
from tests.readers import samples
from tests.readers.reading import read_all
from tests.readers.samples import tar_of, zip_of


def test_folder_is_the_label_and_content_stays_encoded(tmp_path):
    files = {"cat/1.JPG": b"c", "(2)/dog/1.png": b"d", "LICENSE": "?", "cat/.hidden.png": b"?"}
    result = read_all(tmp_path, files)
    assert result.rows == [{"image": b"d", "label": "dog"}, {"image": b"c", "label": "cat"}]
    assert [result.field(name).metadata[TYPE] for name in ("image", "label")] == [
        b"image",
        b"label",
    ]


def test_name_pattern_gives_the_label_and_other_columns(tmp_path):
    files = {"a.zip": zip_of({"r/7_ann_0.wav": b"a", "r/8_bo_0.flac": b"b", "r/noise.wav": b"c"})}
    result = read_all(tmp_path, files, name_pattern=r"^(?P<label>\d)_(?P<speaker>[a-z]+)")
    assert result.rows[1] == {"audio": b"b", "label": "8", "speaker": "bo"}
    assert [bad.place for bad in result.bad] == ["a.zip/r/noise.wav"]
    assert read_all(tmp_path, files, name_pattern=r"(\w+)\.zip/").column("label") == ["a"] * 3


@pytest.mark.parametrize(
    "files",
    [
        {"a.png": b"a", "b.png": b"b"},
        {f"{c}.zip": zip_of({f"{c}/a.png": b"a", f"{c}/b.png": b"b"}) for c in ("cat", "dog")},
    ],
)
def test_media_without_labels_are_warned_of(tmp_path, caplog, files):
    read_all(tmp_path, files)
    assert "Some image files get no label" in caplog.text


def test_archives_name_their_classes_by_a_pattern(tmp_path, caplog):
    files = {f"{c}.zip": zip_of({f"{c}/a.png": b"a"}) for c in ("cat", "dog")}
    assert read_all(tmp_path, files, name_pattern=r"(\w+)\.zip/").column("label") == ["cat", "dog"]
    assert not caplog.text


def test_notes_beside_a_table_are_warned_of(tmp_path, caplog):
    read_all(tmp_path, {"a.csv": "text,l\na,b\n", "notes.md": "To do\n"})
    assert "notes.md is read as rows of plain text, beside the rows of a.csv" in caplog.text


def test_empty_image_is_a_bad_record(tmp_path):
    assert read_all(tmp_path, {"a.png": b""}).bad[0].reason == "the file is empty"


def test_images_beside_a_table_need_a_format(tmp_path):
    files = {"cat/1.png": b"c", "sizes.csv": "a,b\n"}
    with pytest.raises(Error, match="cat/1.png and sizes.csv.*format: image"):
        read_all(tmp_path, files)
    assert len(read_all(tmp_path, files, format="image").rows) == 1


def test_webdataset_parts_become_columns(tmp_path):
    members = {}
    for key in (0, 1):
        members |= {
            f"d/{key}.jpg": b"image",
            f"d/{key}.mask.png": b"mask",
            f"d/{key}.cls": f"{key}\n",
            f"d/{key}.txt": "a caption",
            f"d/{key}.json": json.dumps({"id": 2**64 - 1}),
            f"d/{key}.embedding.npy": samples.npy(np.full((1, 2), key, "f4")),
            f"d/{key}.pyd": b"never unpickled",
        }
    result = read_all(tmp_path, {"a.tar": tar_of(members)})
    assert result.rows[1] == {
        "key": "d/1",
        "image": b"image",
        "mask": b"mask",
        "label": 1,
        "text": "a caption",
        "json": {"id": 2**64 - 1},
        "embedding": [1, 1],
        "pyd": b"never unpickled",
    }
    assert json.loads(result.field("embedding").metadata[SHAPE]) == [1, 2]


def test_webdataset_arrays_of_many_lengths_are_a_declared_sequence(tmp_path):
    files = {"a.tar": tar_of({f"{n}.ids.npy": samples.npy(np.arange(n)) for n in (2, 3)})}
    (bad,) = read_all(tmp_path, files, format="webdataset").bad
    assert bad.place == "a.tar/3.ids.npy" and "sequence" in bad.reason
    result = read_all(tmp_path, files, format="webdataset", declared={"ids": "sequence"})
    assert result.column("ids") == [[0, 1], [0, 1, 2]]


@pytest.mark.parametrize("packed", [False, True])
def test_coco_gives_each_image_its_annotations(tmp_path, packed):
    images = {"val/a.png": b"a", "val/b.png": b"b"}
    notes = {"notes/instances.json": samples.coco(), "notes/captions.json": "{}"}
    files = {"i.zip": zip_of(images), "n.zip": zip_of(notes)} if packed else images | notes
    with pytest.raises(Error, match="one JSON file.*options.members"):
        read_all(tmp_path, files, format="coco")
    first, second = read_all(tmp_path, files, format="coco", members=["instances.json"]).rows
    assert (first["image"], first["image_id"], second["image"]) == (b"a", 9, b"b")
    assert first["boxes"] == [[0, 1, 2, 3], [1, 1, 0.5, 2]] and second["boxes"] == []
    assert (first["category_ids"], first["categories"]) == ([3, 1], ["dog", "cat"])
    assert json.loads(first["segmentations"][0]) == [[0, 0, 1, 1, 2, 0]]


def test_coco_faults_are_bad_records(tmp_path):
    annotations = [{"image_id": 4, "bbox": [1, 2]}, {"image_id": 5, "caption": "lost"}, {}]
    files = {"a.json": samples.coco(annotations=annotations), "b.png": b"b"}
    result = read_all(tmp_path, files, format="coco")
    causes = ["has no image_id", "it names is not among", "COCO's form", "for image 5"]
    assert all(cause in bad.reason for cause, bad in zip(causes, result.bad, strict=True))


def test_coco_without_its_format_is_recognised(tmp_path):
    with pytest.raises(Error, match="format: coco"):
        read_all(tmp_path, {"a.json": samples.coco()})


@pytest.mark.parametrize(
    ("unit", "texts"),
    [
        ("line", ["one ", "007", " three"]),
        ("paragraph", ["one \n007", " three"]),
        ("file", ["one \n007\n\n \n three"]),
    ],
)
def test_text_by_line_paragraph_or_file(tmp_path, unit, texts):
    content = "\r\none \r\n007\r\n\r\n \r\n three\r\n".encode("utf-16")
    result = read_all(tmp_path, {"good/a.txt": content}, unit=unit)
    assert result.column("text") == texts and result.places[0] == "good/a.txt, line 2"
    assert result.column("label")[0] == ("good" if unit == "file" else None)


@given(st.text(st.sampled_from(list("a é\r\n\t")), max_size=40), st.integers(1, 60))
def test_lines_are_those_python_finds_in_any_chunks(tmp_path, text, chunk):
    result = read_all(tmp_path, {"a.txt": text}, chunk=chunk)
    expected = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    assert result.column("text") == [line for _, line in expected]
    assert result.places == [f"a.txt, line {number}" for number, _ in expected]
