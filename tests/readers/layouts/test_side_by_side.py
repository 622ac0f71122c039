"""Files that belong together are one row, or are refused: never more rows."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Error
from tests.readers import samples
from tests.readers.reading import read_all
from tests.readers.samples import tar_of, zip_of


def own_names(*patterns, keys=("1", "10", "2")):
    """Files whose content is their name."""
    names = [pattern.format(key) for key in keys for pattern in patterns]
    return {name: name.encode() for name in names}


@pytest.mark.parametrize(
    "columns",
    [
        {"image": "{}.jpg", "text": "{}.txt"},
        {"audio": "a/{}.wav", "text": "a/{}.txt"},
        {"jpg": "{}.jpg", "png": "{}.png"},
        {"image": "{}.png", "mask": "{}.mask.png"},
        {"input": "{}.input.png", "output": "{}.output.png"},
        {"image": "img_{}.png", "mask": "img_{}_mask.png"},
        {"image": "images/a/{}.png", "mask": "masks/a/{}.png"},
        {"image": "a/images/{}.jpg", "label": "a/labels/{}.txt"},
        {"image": "train/{}.jpg", "mask": "train_masks/{}_mask.gif"},
        {"audio": "wav48/p1/{}.wav", "text": "txt/p1/{}.txt"},
        {"image": "JPEGImages/{}.jpg", "segmentationclass": "SegmentationClass/{}.png"},
        {"image": "scan 2.{}.png", "text": "scan 2.{}.txt", "mask": "scan 2.{}.mask.png"},
        {"image": "v1.{}.png", "seg_png": "v1.{}.seg.png", "seg_txt": "v1.{}.seg.txt"},
    ],
    ids=lambda columns: " ".join(columns.values()),
)
def test_the_parts_of_a_sample_are_one_row(read_set, caplog, columns):
    result = read_set(own_names(*columns.values()))
    found = [
        {c: samples.as_bytes(row[c]).decode() for c in row if c != "key"} for row in result.rows
    ]
    expected = [{c: name.format(key) for c, name in columns.items()} for key in ("1", "10", "2")]
    assert sorted(found, key=str) == sorted(expected, key=str)
    assert not result.bad and not caplog.text


@given(st.sets(st.from_regex(r"[ab1]{1,2}(\.[ab1]{1,2}){2}", fullmatch=True), min_size=1))
def test_keys_may_have_dots(tmp_path, keys):
    result = read_all(tmp_path, {"a.tar": tar_of(own_names("{}.png", "{}.txt", keys=keys))})
    assert {row["key"]: row["text"] for row in result.rows} == {k: f"{k}.txt" for k in keys}


@pytest.mark.parametrize(
    "patterns",
    [
        ("cat/{}.png", "dog/{}.png"),
        ("cat/{}.png", "dog/{}.jpg"),
        ("mask/{}.png", "no_mask/{}.png"),
        ("gas_mask/{}.jpg", "cat/{}.jpg"),
        ("labels/a{}.png", "bottles/b7{}.png"),
        ("a/cat.{}.jpg", "b/dog.{}.jpg"),
        ("a/{0}_jpg.rf.x{0}.jpg", "a/{0}_jpg.rf.y{0}.jpg"),
    ],
)
def test_images_of_classes_stay_a_row_each(read_set, caplog, patterns):
    assert len(read_set(own_names(*patterns)).rows) == 6 and "parts" not in caplog.text


def test_folders_that_may_be_classes_or_masks_are_settled_by_format(read_set, caplog):
    files = own_names("face/{}.png", "face_mask/{}.png")
    with pytest.raises(Error, match="or a row each.*format: webdataset"):
        read_set(files)
    assert read_set(files, format="webdataset").column("mask")[0] == b"face_mask/1.png"
    assert len(read_set(files, format="image").rows) == 6 and not caplog.text


def test_a_plain_layout_reads_each_image_as_a_row(read_set):
    assert len(read_set(own_names("{}.jpg", "{}.png"), layout="plain").rows) == 6


def test_a_plain_layout_joins_files_only_when_told(read_set):
    files = own_names("{}.jpg", "{}.txt")
    with pytest.raises(Error, match="unrelated rows.*format: webdataset"):
        read_set(files, layout="plain")
    assert read_set(files, layout="plain", format="webdataset").rows == read_set(files).rows
    arrays = {"x.npy": samples.npy([1]), "y.npy": samples.npy([2]), "z.npy": samples.npy([3])}
    assert read_set(arrays, layout="plain", members=["[xy].npy"]).rows == [{"data": 1}, {"data": 2}]


def test_a_list_of_classes_is_no_sample(read_set, caplog):
    files = own_names("{}.jpg", "{}.txt") | {"classes.txt": "cat\n", "README.md": "?"}
    assert read_set(files).column("key") == ["1", "10", "2"] and "classes.txt" in caplog.text
    assert len(read_set(files, format="webdataset").rows) == 4


def test_a_sample_may_be_named_as_a_licence_is(read_set):
    files = own_names("{}.jpg", "{}.txt", keys=("a", "b", "license"))
    assert read_set(files).column("text") == ["a.txt", "b.txt", "license.txt"]


@pytest.mark.parametrize(
    "files",
    [
        {"X_a.csv": "size,age\n1,2\n", "y_a.csv": "answer\nyes\n"},
        {"a.csv": "id,size\n1,2\n", "a_labels.csv": "id,answer\n1,yes\n"},
        {"a_values.csv": "id,size\n1,2\n", "a_labels.csv": "id,answer\n1,yes\n"},
        {"a.npy": samples.npy([[1, 2]]), "a.txt": "yes\n"},
        {"features.npy": samples.npy([[1, 2]]), "labels.txt": "yes\n"},
        {
            "a.npy": samples.npy([[1, 2]]),
            "a.parquet": samples.parquet(pa.table({"answer": ["yes"]})),
        },
    ],
)
def test_labels_beside_their_samples_are_not_more_rows(read_set, tmp_path, files):
    with pytest.raises(Error, match="named alike but have different columns.*`files`"):
        read_set(files)
    (row,) = read_all(tmp_path, files, roles=dict(zip(files, ("x", "answer"), strict=True))).rows
    assert row["answer"] == "yes"
    assert read_set(files, layout="plain").rows


def test_loose_arrays_and_texts_are_samples_when_told(tmp_path):
    files = {"0.npy": samples.npy([1, 2]), "0.txt": "one row"}
    with pytest.raises(Error, match="if they are one row, set `format: webdataset`"):
        read_all(tmp_path, files)
    expected = [{"key": "0", "npy": [1, 2], "text": "one row"}]
    assert read_all(tmp_path, files, format="webdataset").rows == expected


def test_files_of_the_same_columns_are_more_rows_whatever_their_names(read_set, caplog):
    assert read_set({"x.csv": "word\nxylem\n", "y.csv": "word\nyak\n"}).rows and not caplog.text


@pytest.mark.parametrize(
    ("files", "format"),
    [
        ({"a.de": "eins\n", "a.en": "one\n"}, "text"),
        ({"a.de.txt": "eins\n", "a.en.txt": "one\n"}, None),
        ({"src-a.txt": "eins\n", "tgt-a.txt": "one\n"}, None),
        ({"sentences.txt": "eins\n", "labels.txt": "1\n"}, None),
        ({"a.csv": "id\n1\n", "a.jsonl": '{"id": 2}'}, None),
    ],
)
def test_namesakes_that_may_be_more_rows_are_warned_of(read_set, caplog, files, format):
    assert len(read_set(files, format=format).rows) == 2 and "named alike" in caplog.text


def test_paired_tables_must_agree_in_a_shared_id(tmp_path):
    files = {"a.csv": "id,size\n1,5\n2,6\n", "b.csv": "id,answer\n2,no\n1,yes\n"}
    with pytest.raises(Error, match="a.csv, line 2 with b.csv, line 2.*'id'.*sort the files"):
        read_all(tmp_path, files, roles={"a.csv": "a", "b.csv": "b"})
    files["b.csv"] = "id,answer\n1,yes\n2,no\n"
    result = read_all(tmp_path, files, roles={"a.csv": "a", "b.csv": "b"})
    assert result.rows[0] == {"id": "1", "size": "5", "answer": "yes"}


def test_paired_archives_are_joined_by_their_members_names(tmp_path, caplog):
    def read(masks, **options):
        files = {"i.zip": zip_of(own_names("{}.jpg")), "m.zip": zip_of(masks)}
        return read_all(tmp_path, files, roles={"i.zip": "image", "m.zip": "mask"}, **options).rows

    assert [(row["image"], row["mask"]) for row in read(own_names("{}_mask.png"))] == [
        (f"{key}.jpg".encode(), f"{key}_mask.png".encode()) for key in ("1", "10", "2")
    ]
    others = own_names("{}.png", keys=("1", "10", "3"))
    with pytest.raises(Error, match="2 is in only one of i.zip and m.zip"):
        read(others)
    assert len(read(others, layout="plain")) == 3 and not caplog.text
    assert len(read(own_names("{}.png", keys="abc"))) == 3 and "paired by order" in caplog.text


@pytest.mark.parametrize("table", ["sizes.csv", "sizes.zip"])
def test_an_archive_of_images_beside_a_table_is_refused_as_a_folder_is(tmp_path, table):
    text = "a,b\n1,2\n"
    files = {"i.zip": zip_of(own_names("{}.png"))}
    files[table] = text if table.endswith("csv") else zip_of({"sizes.csv": text})
    with pytest.raises(Error, match="i.zip/1.png and sizes.*unrelated rows"):
        read_all(tmp_path, files)
    assert len(read_all(tmp_path, files, layout="plain").rows) == 4


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        (
            "leftImg8bit/ulm/ulm_0000{}_19_leftImg8bit.png",
            "gtFine/ulm/ulm_0000{}_19_gtFine_ids.png",
        ),
        ("a/{}.png", "a_annot/{}_L.png"),
        ("images/0{}_training.tif", "1st_manual/0{}_manual1.gif"),
        ("imagesTr/c_{}_0000.png", "labelsTr/c_{}.png"),
        ("img_dir/{}.jpg", "ann_dir/{}.png"),
        ("Input/ISIC_{}.jpg", "Task1_GroundTruth/ISIC_{}_Segmentation.png"),
        ("scans/{}_sat.jpg", "scans/{}_mask.png"),
    ],
)
def test_masks_that_no_layout_pairs_are_not_more_photos(tmp_path, photo, mask):
    files = own_names(photo, mask)
    with pytest.raises(Error, match="looks like the mask.*`files`.*format: image"):
        read_all(tmp_path, files)
    with pytest.raises(Error, match="looks like the mask"):
        read_all(tmp_path, files | {"polygons.json": "{}"})
    assert len(read_all(tmp_path, files, format="image").rows) == 6
    roles = dict.fromkeys(own_names(photo), "image") | dict.fromkeys(own_names(mask), "mask")
    assert {(r["image"], r["mask"]) for r in read_all(tmp_path, files, roles=roles).rows} == {
        (photo.format(key).encode(), mask.format(key).encode()) for key in ("1", "10", "2")
    }


def test_an_archive_of_masks_is_not_more_photos(tmp_path):
    files = {"photos.zip": zip_of(own_names("{}.jpg")), "masks.zip": zip_of(own_names("{}.png"))}
    with pytest.raises(Error, match="masks.zip/1.png looks like the mask"):
        read_all(tmp_path, files)


def test_lists_of_names_are_no_samples_however_many(read_set, caplog):
    files = own_names("JPEGImages/{}.jpg", "Annotations/{}.xml")
    files |= own_names("ImageSets/Main/{}.txt", keys=("cat", "dog", "cow", "ant"))
    assert len(read_set(files).rows) == 3 and "ImageSets/Main/ant.txt" in caplog.text


@pytest.mark.parametrize(("name", "key"), [("s-000000.tar", "doc{}"), ("s.tar", "{:032x}")])
def test_a_shard_of_documents_is_not_cut_into_lines_unasked(tmp_path, name, key):
    def read(text, **options):
        files = {name: tar_of({f"{key.format(n)}.txt": text for n in range(3)})}
        return read_all(tmp_path, files, **options).column("text")

    with pytest.raises(Error, match="several lines.*`unit: file`.*`layout: plain`"):
        read("a\n\nb")
    assert read("a\n\nb", unit="file") == read("a\n\nb", format="webdataset") == ["a\n\nb"] * 3
    assert read("a\n\nb", layout="plain") == ["a", "b"] * 3
    assert read("a\n") == ["a"] * 3


def test_a_name_pattern_leaves_the_folder_as_the_label_unless_it_gives_one(read_set):
    images, texts = (
        own_names(f"a/v{{}}_x.{s}", f"b/v{{}}_y.{s}", keys="1") for s in ("png", "txt")
    )
    for files, options in ((images, {}), (texts, {"unit": "file"})):
        result = read_set(files, name_pattern=r"(?P<video>v\d)", **options)
        assert (result.column("label"), result.column("video")) == (["a", "b"], ["v1", "v1"])
        assert read_set(files, name_pattern="_(.)", **options).column("label") == ["x", "y"]
