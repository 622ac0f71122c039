"""Images and audio that a table or annotations name."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Dataset, Error
from tests.building import build
from tests.readers import samples
from tests.readers.reading import read_all
from tests.readers.samples import png, tar_of, zip_of

IMAGES = {"a/1.png": b"a1", "a/10.png": b"a10", "b/1.png": b"b1"}
ROWS = [{"file_name": name, "text": IMAGES[name].decode()} for name in reversed(IMAGES)]
JOINED = [{"image": row["text"].encode(), **row} for row in ROWS]
CSV = "file_name,text\n" + "".join(f"{row['file_name']},{row['text']}\n" for row in ROWS)


def table_of(*names):
    return "".join(json.dumps({"file_name": name}) + "\n" for name in names)


@pytest.mark.parametrize(
    "table",
    [
        {"metadata.csv": CSV},
        {"metadata.jsonl": "\n".join(map(json.dumps, ROWS))},
        {"metadata.parquet": samples.parquet(pa.Table.from_pylist(ROWS))},
    ],
    ids=lambda table: next(iter(table)),
)
def test_metadata_names_the_files_beside_it(read_set, caplog, table):
    assert read_set(IMAGES | table).rows == JOINED and not caplog.text
    assert read_set(IMAGES | table, format="image").column("label") == ["a", "a", "b"]


@given(
    st.lists(st.sampled_from([*IMAGES, "b/10.png", "", None]), max_size=12), st.integers(1, 3000)
)
def test_each_row_gets_its_own_file_or_is_a_bad_record(tmp_path, names, chunk):
    names = ["a/1.png", *names]
    lines = [table_of(name) if name is not None else "broken\n" for name in names]
    result = read_all(tmp_path, IMAGES | {"metadata.jsonl": "".join(lines)}, chunk=chunk)
    assert result.column("image") == [IMAGES[name] for name in names if name in IMAGES]
    assert [bad.place for bad in result.bad] == [
        f"metadata.jsonl, line {line}" for line, name in enumerate(names, 1) if name not in IMAGES
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"i.zip": zip_of(IMAGES), "metadata.csv": CSV},
        {"i.zip": zip_of(IMAGES), "notes.zip": zip_of({"metadata.csv": CSV})},
        {
            "metadata.csv": CSV,
            **{f"{n}.tar": tar_of({name: IMAGES[name]}) for n, name in enumerate(IMAGES)},
        },
    ],
)
def test_table_and_media_may_lie_in_different_archives(tmp_path, files):
    assert read_all(tmp_path, files).rows == JOINED
    assert read_all(tmp_path, files, table="metadata.csv").rows == JOINED


@pytest.mark.parametrize("media", [IMAGES, {"i.zip": zip_of(IMAGES)}])
def test_a_table_under_files_is_joined_by_name_not_by_position(tmp_path, media):
    roles = dict.fromkeys(media, "photo") | {"t.csv": "meta"}
    result = read_all(tmp_path, media | {"t.csv": CSV.replace("file_name", "which")}, roles=roles)
    assert result.column("photo") == [row["image"] for row in JOINED]


@pytest.mark.parametrize(
    ("column", "file", "cell"),
    [("ImageId", "{}.png", "{}"), ("code", "ab{}.png", "ab{}"), ("which", "{}.png", "{}.JPG")],
)
def test_a_table_that_names_files_in_any_way_is_not_paired_by_position(
    tmp_path, column, file, cell
):
    files = {"i.zip": zip_of({file.format(n): str(n) for n in range(12)})}
    files["t.csv"] = f"{column},n\n" + "".join(f"{cell.format(n)},n{n}\n" for n in range(12))
    result = read_all(tmp_path, files, roles={"i.zip": "image", "t.csv": "t"})
    assert [f"n{row['image'].decode()}" for row in result.rows] == result.column("n")
    assert len(result.bad) == 12 * ("JPG" in cell)


def test_pairing_by_position_against_the_numbers_in_names_is_warned_of(tmp_path, caplog):
    for pattern in ("{:02}.png", "{}.png"):
        files = {"i.zip": zip_of({pattern.format(n): b"x" for n in (9, 10)}), "t.txt": "a\nb\n"}
        assert (
            not caplog.text and read_all(tmp_path, files, roles={"i.zip": "x", "t.txt": "y"}).rows
        )
    assert "10.png comes before 9.png" in caplog.text


def test_classes_that_look_like_names_are_paired_by_position(tmp_path):
    files = {"i.zip": zip_of({"0.png": b"0", "1.png": b"1"}), "t.csv": "class\n1\n0\n"}
    result = read_all(tmp_path, files, roles={"i.zip": "image", "t.csv": "y"})
    assert result.rows == [{"image": b"0", "y": "1"}, {"image": b"1", "y": "0"}]


def test_each_folders_metadata_names_its_own_files(read_set):
    files = IMAGES | {f"{folder}/metadata.jsonl": table_of("1.png") for folder in "ab"}
    assert read_set(files).column("image") == [b"a1", b"b1"]


def test_common_voice_is_read_by_following_the_advice(read_set):
    files = {
        "cv/clips/x_1.mp3": b"x",
        "cv/clips/y_1.mp3": b"y",
        "cv/train.tsv": "path\tsentence\nx_1.mp3\thello\n",
        "cv/dev.tsv": "path\tsentence\ny_1.mp3\tbye\n",
    }
    with pytest.raises(Error, match="unrelated rows.*set options.table"):
        read_set(files)
    with pytest.raises(Error, match="Did you mean 'train.tsv'"):
        read_set(files, table="trian.tsv")
    with pytest.raises(Error, match="train.tsv has no column 'paht'.*'path'"):
        read_set(files, table="train.tsv", file_column="paht")
    expected = [{"audio": b"x", "path": "x_1.mp3", "sentence": "hello"}]
    assert read_set(files, table="train.tsv", file_column="path").rows == expected
    assert read_set(files, table="train.tsv").rows == expected
    named = read_set(files, table="dev.tsv", name_pattern="(?P<speaker>.)_")
    assert named.column("speaker") == ["y"]


@pytest.mark.parametrize(
    "name",
    ["a/10.png", "./a/10.png", "a\\10.png", "C:\\me\\a\\10.png", "/me/a/10.png", "10.png", "10"],
)
def test_names_as_people_write_them(read_set, name):
    assert read_set(IMAGES | {"metadata.jsonl": table_of(name)}).column("image") == [b"a10"]


def test_names_match_in_either_unicode_form(read_set):
    assert read_set({"cafe\u0301.png": b"c", "metadata.jsonl": table_of("caf\u00e9.png")}).rows


@pytest.mark.parametrize(
    ("present", "names", "cause"),
    [
        (["a/1.png", "b/2.png"], ["b/1.png", "b/2.png"], "is not among"),
        (["thumbs/1.png", "2.png"], ["1.png", "2.png"], "is not among"),
        (["a/1.png", "b/2.png"], ["/me/b/1.png", "/me/b/2.png"], "is not among"),
        (["a/1.png", "b/1.png"], ["1.png"], "its file could be"),
        (["1.png"], ["a/1.png", "b/1.png"], "could be this row's file or another's"),
    ],
)
def test_a_name_never_takes_another_folders_file(read_set, present, names, cause):
    images = {name: name.encode() for name in present}
    coco = samples.coco(annotations=[], images=[{"id": n, "file_name": n} for n in names])
    for result in (
        read_set(images | {"metadata.jsonl": table_of(*names)}),
        read_set(images | {"a.json": coco}, format="coco"),
    ):
        assert cause in result.bad[0].reason
        assert all(row["file_name"].endswith(row["image"].decode()) for row in result.rows)
        assert len(result.rows) == len(names[1:]) * (len(present) > 1)


@pytest.mark.parametrize("layout", ["auto", "plain"])
def test_a_namesake_is_named_but_not_taken(read_set, layout):
    files = {"a.json": samples.coco(), "a.png": b"a", "more/b.png": b"b"}
    result = read_set(files, format="coco", layout=layout)
    assert result.column("image") == [b"a"] and "more/b.png is meant" in result.bad[0].reason


def test_a_renamed_folder_is_read_with_a_warning(read_set, caplog):
    coco = samples.coco(annotations=[], images=[{"id": 1, "file_name": "old/1.png"}])
    files = {"new/1.png": b"1", "a.json": coco}
    assert read_set(files, format="coco", layout="plain").rows and not caplog.text
    assert read_set(files, format="coco").rows and "found by their base names" in caplog.text


def test_several_columns_may_name_files(read_set):
    files = IMAGES | {"metadata.csv": "before_file_name,after_file_name\na/1.png,b/1.png\n"}
    (row,) = read_set(files).rows
    assert (row["before"], row["after"]) == (b"a1", b"b1")


def test_a_column_of_names_called_image_becomes_file_name(read_set):
    files = IMAGES | {"captions.txt": CSV.replace("file_name", "image")}
    assert read_set(files, format="csv", table="captions.txt").rows == JOINED


def test_metadata_that_names_nothing_is_refused(read_set):
    with pytest.raises(Error, match="metadata.csv has no column `file_name`.*format: image"):
        read_set(IMAGES | {"metadata.csv": "a,b\nx,y\n"})


def test_media_keep_their_file_name(read_set):
    first = read_set(IMAGES, file_column="file").rows[0]
    assert first == {"image": b"a1", "file": "a/1.png", "label": "a"}


def test_a_build_quarantines_missing_files_and_counts_unnamed_ones(tmp_path, caplog):
    caplog.set_level("INFO")
    files = {f"{n}.png": png(n) for n in range(3)} | {"metadata.jsonl": table_of("1.png", "7.png")}
    with pytest.raises(Error, match="metadata.jsonl, line 2: the file that it names is not among"):
        build(tmp_path, files)
    data = Dataset(build(tmp_path, files, rows={"max_bad": 1}))
    assert data.to_arrow().to_pylist() == [{"image": png(1), "file_name": "1.png"}]
    assert "2 files that no row of their table names" in caplog.text


def test_panoptic_segments_are_the_objects(read_set, caplog):
    segments = [{"id": 70 + n, "category_id": n, "bbox": [n, 0, 1, 1]} for n in (3, 1)]
    annotations = [{"image_id": 9, "file_name": "a.png", "segments_info": segments}]
    images = [{"id": 9, "file_name": "a.jpg"}]
    files = {"val/a.jpg": b"a", "pan.json": samples.coco(annotations=annotations, images=images)}
    (row,) = read_set(files | {"pan/a.png": b"mask"}, format="coco").rows
    assert (row["categories"], row["segment_ids"]) == (["dog", "cat"], [73, 71])
    assert (row["boxes"][0], row["image"], row["mask"]) == ([3, 0, 1, 1], b"a", b"mask")
    assert not caplog.text
    assert "mask" not in read_set(files, format="coco").rows[0] and "panoptic" in caplog.text


def naming(names, format):
    if format != "coco":
        return {"metadata.jsonl": table_of(*names)}
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    return {"all.json": samples.coco(images=images, annotations=[])}


@pytest.mark.parametrize("format", [None, "coco"])
@pytest.mark.parametrize("rest", ["train", "images"])
def test_a_table_that_names_several_splits_is_refused_until_they_are_asked_for(
    read_set, format, rest
):
    images = {f"{rest}/1.png": b"1", "test/2.png": b"2"}
    files = images | naming(images, format)
    with pytest.raises(Error, match=r"test/2.png.*options.members to \['\*', 'test/\*'\]"):
        read_set(files, format=format)
    assert read_set(files, format=format, members=["*", "test/*"]).column("image") == [b"1", b"2"]
    assert read_set(images | naming([f"{rest}/1.png"], format), format=format).rows


def test_a_table_that_is_named_for_a_split_may_name_any_files(read_set):
    images = {"train/1.png": b"1", "val/2.png": b"2"}
    files = images | {"train.jsonl": table_of(*images)}
    assert read_set(files, table="train.jsonl").column("image") == [b"1", b"2"]


def test_a_holdout_parts_the_splits_that_one_table_names(tmp_path):
    images = {"train/1.png": png(1), "test/2.png": png(2)}
    entry = {"url": "raw", "options": {"members": ["*", "test/*"]}}
    rows = {"holdout": {"splits": {"test": "file_name LIKE 'test/%'"}}}
    root = build(tmp_path, images | naming(images, None), sources={"train": [entry]}, rows=rows)
    assert [[row["file_name"] for row in Dataset(root, split)] for split in ("train", "test")] == [
        [name] for name in images
    ]
