"""What paths say: splits, columns, and letters in their several encodings."""

import gzip

import pyarrow as pa
import pyarrow.dataset
import pytest

from shardmill import Dataset, Error
from tests.building import build
from tests.readers import samples
from tests.readers.reading import read_all
from tests.readers.samples import tar_of, zip_of


def contents(names):
    return {name: f"text\n{name}\n" for name in names}


@pytest.mark.parametrize(
    ("names", "train"),
    [
        (["train.csv", "test.csv"], "train.csv"),
        (["top/Train/a.csv", "top/DEV/a.csv"], "Train/*"),
        (["train_test_split/x_train.txt", "train_test_split/x_val.txt"], "x_train.txt"),
        (["train2017/cat/1.png", "val2017/cat/1.png"], "train2017/*"),
        (["TrainImages/a/1.png", "TestImages/a/1.png"], "TrainImages/*"),
        (["cars_train/1.png", "cars_test/1.png"], "cars_train/*"),
        (["traindata.csv", "testdata.csv"], "traindata.csv"),
        (["data.csv", "validation-00000-of-00001.csv"], "data.csv"),
    ],
)
def test_files_of_another_split_are_refused(read_set, caplog, names, train):
    with pytest.raises(Error, match=f"{names[1]}.*options.members"):
        read_set(contents(names))
    assert all(names[0] in place for place in read_set(contents(names), members=[train]).places)
    assert len(read_set(contents(names), members=names).rows) >= 2
    assert "split" not in caplog.text


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (["train.csv", "latest.csv", "contest.csv"], "train"),
        (["bullet_train/1.png", "test_tube/1.png", "cat/val_kilmer.png"], "train"),
        (["home/dev/a.csv", "home/dev/b.csv"], "train"),
        (["test.csv"], "validation"),
        (["blood_test.csv"], "train"),
    ],
)
def test_other_names_raise_no_alarm(read_set, caplog, names, split):
    assert read_set(contents(names), split=split).rows and not caplog.text


def test_a_lone_file_of_another_split_is_warned_of(read_set, caplog):
    assert read_set(contents(["test.csv"]), members=["test.csv"]).rows and not caplog.text
    assert read_set(contents(["test.csv"])).rows and "says that it is held out" in caplog.text


@pytest.mark.parametrize("names", [["blood_test.csv", "visits.csv"], ["a/test.png", "a/1.png"]])
def test_a_name_that_may_be_of_a_thing_is_only_warned_of(read_set, caplog, names):
    assert len(read_set(contents(names)).rows) == 2 and "says that it is held out" in caplog.text


def test_each_folder_of_a_saved_dataset_is_a_split_whatever_its_name(read_set):
    part = samples.arrow(pa.table({"x": [1]}))
    files = {"dataset_dict.json": "{}", "train/a.arrow": part, "unseen/a.arrow": part}
    with pytest.raises(Error, match="unseen/a.arrow both go to"):
        read_set(files)
    assert len(read_set(files, members=["train/*"]).rows) == 1
    assert len(read_set(files, members=["train/*", "unseen/*"]).rows) == 2


def test_the_file_that_names_no_split_is_named_in_the_refusal(read_set):
    with pytest.raises(Error, match="both go to.*sample_submission.csv names none"):
        read_set(contents(["train.csv", "test.csv", "sample_submission.csv"]))


def test_a_list_of_classes_beside_class_folders_is_passed_over(read_set, caplog):
    files = contents(["a/0.png", "b/1.png"])
    assert read_set(files | {"classes.txt": "a\nb\n"}).column("label") == ["a", "b"]
    assert "classes.txt is passed over" in caplog.text
    with pytest.raises(Error, match="unrelated rows"):
        read_set(files | {"captions.txt": "a/0.png A cat\n"})


def test_cifars_test_batch_is_kept_out_of_train(read_set):
    files = {
        "c/data_batch_1.bin": (b"\1" + bytes(3072)) * 2,
        "c/test_batch.bin": b"\2" + bytes(3072),
    }
    with pytest.raises(Error, match="test_batch.bin both go to the split train.*options.members"):
        read_set(files, format="cifar")
    assert read_set(files, format="cifar", members=["data_batch_*"]).column("label") == [1, 1]
    assert len(read_set(files, format="cifar", members=["data_*", "test_*"]).rows) == 3


def test_cifar_beside_its_download(tmp_path):
    files = {"c/data_batch_1.bin": b"\1" + bytes(3072), "c/test_batch.bin": b"\2" + bytes(3072)}
    files |= {"c.tar.gz": gzip.compress(tar_of(files))}
    assert read_all(tmp_path, files, format="cifar", members=["data_*"]).column("label") == [1]


def test_members_that_choose_nothing_in_a_folder_are_reported(tmp_path, caplog):
    assert len(read_all(tmp_path, contents(["a.csv", "b.csv"]), members=["c.csv"]).rows) == 2
    assert "options.members (c.csv) does not choose" in caplog.text


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_partitions_come_back_as_the_columns_that_pyarrow_wrote(tmp_path, format):
    table = pa.table({"x": [1, 2, 3], "year": [2024, None, 7], "city": ["São Paulo", "a/b=c", "z"]})
    pyarrow.dataset.write_dataset(
        table,
        tmp_path / "raw",
        format=format,
        partitioning=["year", "city"],
        partitioning_flavor="hive",
    )
    assert Dataset(build(tmp_path)).to_arrow().sort_by("x").to_pylist() == table.to_pylist()


def test_partitions_are_columns_unless_the_file_has_them(read_set, caplog):
    files = {"kind=a/n=1/0.csv": "N,x\n9,y\n"}
    assert read_set(files).rows == [{"N": "9", "x": "y", "kind": "a"}] and not caplog.text
    assert read_set(files, layout="plain").rows == [{"N": "9", "x": "y"}]


def test_name_pattern_and_file_column_apply_to_tables(read_set, caplog):
    files = {"de_1.csv": "text\na\n", "en_1.jsonl": '{"text": "b"}'}
    assert read_set(files, name_pattern="^(?P<lang>..)_", file_column="file").rows == [
        {"text": "a", "lang": "de", "file": "de_1.csv"},
        {"text": "b", "lang": "en", "file": "en_1.jsonl"},
    ]
    with pytest.raises(Error, match="en_1.jsonl.*does not match"):
        read_set(files, name_pattern="(de)")
    assert read_set(files, name_pattern="(?P<text>..)_").column("text") == ["a", "b"]
    assert "has a column 'text' of its own" in caplog.text


def test_name_pattern_applies_to_pairs_and_samples(read_set):
    pairs = {"x_de.npy": samples.npy([1]), "y_de.npy": samples.npy([2])}
    assert read_set(pairs, name_pattern=r"_(\w+)").rows == [{"x": 1, "y": 2, "label": "de"}]
    parts = {"a_de.png": b"i", "a_de.txt": "t"}
    assert read_set(parts, name_pattern=r"_(\w+)").column("label") == ["de"]
    coco = {"x.json": samples.coco(), "a.png": b"a", "b.png": b"b"}
    assert read_set(coco, format="coco", name_pattern="(.)").column("label") == ["a", "b"]


def test_patterns_match_either_unicode_form(read_set):
    files = {"cafe\u0301_1.png": b"a", "b_1.png": b"b"}
    result = read_set(files, name_pattern=r"^(\w+)_", members=["caf\u00e9*"])
    assert result.column("label") == ["caf\u00e9"]


@pytest.mark.parametrize(("encoding", "stand_in"), [("utf-8", b"cafXX"), ("cp437", b"cafX")])
def test_zip_names_without_the_utf8_flag(tmp_path, encoding, stand_in):
    packed = zip_of({f"{stand_in.decode()}/1.png": b"a", "tea/1.png": b"b"})
    packed = packed.replace(stand_in, "café".encode(encoding))
    assert read_all(tmp_path, {"a.zip": packed}).column("label") == ["café", "tea"]
