"""Sources whose files name their splits."""

import pytest

import shardmill
from shardmill.params.parser import load_params
from shardmill.project import Project
from shardmill.scaffold.new_project import init
from shardmill.scaffold.splits import sources_by_split
from tests.readers.samples import zip_of


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("id\n1\n")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train.csv dev.csv README.md", {"train": "train.csv", "validation": "dev.csv"}),
        ("s/train/cat/1.png s/test/train/1.png", {"train": "s/train", "test": "s/test"}),
        (
            "train-0-of-2.csv train-1-of-2.csv test-0-of-1.csv",
            {"train": "train-*-of-*.csv", "test": "test-*-of-*.csv"},
        ),
        (
            "x_train.npy y_train.npy x_test.npy y_test.npy",
            {"train": "*_train.npy", "test": "*_test.npy"},
        ),
        (
            "images/train/1.jpg labels/train/1.txt images/val/2.jpg labels/val/2.txt",
            {"train": "*/train", "validation": "*/val"},
        ),
        ("dataset_dict.json train/a.arrow unseen/a.arrow", {"train": "train", "unseen": "unseen"}),
        ("train.csv test.csv sample_submission.csv", {"train": ""}),
        ("bullet_train/1.png test_tube/1.png", {"train": ""}),
        ("train_x.npy y_train.npy test_x.npy y_test.npy", {"train": ""}),
    ],
)
def test_a_folder_gives_splits_only_if_every_file_clearly_names_one(tmp_path, names, expected):
    write(tmp_path / "raw", names.split())
    assert sources_by_split(Project(tmp_path), ["raw"]) == {
        split: [{"url": f"raw/{path}".rstrip("/")}] for split, path in expected.items()
    }


def test_init_finds_the_splits_in_raw(tmp_path):
    write(tmp_path / "raw", ["train.csv", "test.csv"])
    sources = load_params(init(tmp_path).project).sources
    urls = {split: entry.url for split, (entry,) in sources.items()}
    assert urls == {"train": "raw/train.csv", "test": "raw/test.csv"}


def test_build_keeps_the_splits_of_an_archive_apart(tmp_path):
    members = {"set/train/a.csv": "id\n1\n2\n", "set/test/a.csv": "id\n3\n"}
    (tmp_path / "set.zip").write_bytes(zip_of(members))
    train = shardmill.build(tmp_path / "set.zip", tmp_path / "p")
    assert sorted(train.to_arrow()["id"].to_pylist()) == [1, 2]
    assert shardmill.Dataset(tmp_path / "p", "test").to_arrow()["id"].to_pylist() == [3]
