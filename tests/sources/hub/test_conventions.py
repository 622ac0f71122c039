import pytest

from shardmill import Error
from shardmill.sources.hub.conventions import CardConfig, choose_config, files_by_split, rival_kinds

EXTRAS = [".gitattributes", "README.md", "dataset_infos.json"]


@pytest.mark.parametrize(
    "paths",
    [
        "data/train-00000-of-00002.csv data/train-00001-of-00002-ab.csv "
        "data/extra_1-00000-of-00001.csv test.csv",
        "train/a.csv train/test.csv x/dev_1/b.csv my-eval/c.csv contest/d.csv",
        "train.csv my_train2.csv val.csv x/testing-1.csv latest.csv restrain.csv",
        "a.csv x/b.csv __pycache__/c.csv .hidden/d.csv",
        "train.json train_2.jsonl test.jsonl dev.txt",
        "train/a.json test/b.csv test/c.csv",
        "train.jsonl 1.png 2.png",
    ],
    ids=["numbered", "folders", "names", "all", "kinds", "kinds in folders", "figures"],
)
def test_files_go_to_the_splits_that_the_datasets_library_gives_them(tmp_path, paths):
    from datasets.data_files import DataFilesDict, get_data_patterns

    for path in (paths := [*paths.split(), *EXTRAS]):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("a\n1\n")
    theirs = DataFilesDict.from_patterns(get_data_patterns(str(tmp_path)), str(tmp_path))
    expected = {s: {f.removeprefix(f"{tmp_path}/") for f in own} for s, own in theirs.items()}
    assert {s: set(own) for s, own in files_by_split(paths, CardConfig()).items()} == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"data_files": "en/*.csv"}, {"train": ["en/a.csv", "en/test.csv"]}),
        ({"data_files": ["./en/a.csv", "fr/**"]}, {"train": ["en/a.csv", "fr/x/a.csv"]}),
        ({"data_files": [{"split": "hard", "path": ["**/t*"]}]}, {"hard": ["en/test.csv"]}),
        ({"data_dir": "en"}, {"test": ["en/test.csv"]}),
        ({"data_dir": "fr/", "data_files": "x/*"}, {"train": ["fr/x/a.csv"]}),
    ],
)
def test_the_readme_comes_before_the_conventions(config, expected):
    paths = ["en/a.csv", "en/test.csv", "fr/x/a.csv", *EXTRAS]
    assert files_by_split(paths, CardConfig(**config)) == expected


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["a.csv", "b.csv", "c.txt", "config.json"], "a.csv b.csv c.txt config.json"),
        (["*.csv", "*.txt"], "a.csv b.csv c.txt"),
        ("*", "a.csv b.csv d.jsonl"),
    ],
)
def test_no_file_that_the_readme_names_is_dropped(patterns, expected):
    paths = ["a.csv", "b.csv", "c.txt", "d.jsonl", "config.json", "make.py"]
    assert files_by_split(paths, CardConfig(data_files=patterns)) == {"train": expected.split()}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("train.csv train.parquet", "train.parquet"),
        ("train.json train.jsonl.gz", "train.jsonl.gz"),
        ("train_1.json train_2.jsonl", "train_1.json train_2.jsonl"),
        ("train/0.arrow train/state.json", "train/0.arrow"),
        ("a.jsonl b.jsonl stats.json", None),
        ("a.json 1.png 2.png", None),
        ("en/train.csv fr/train.parquet", None),
    ],
)
def test_a_second_kind_in_a_split_is_a_copy_a_note_or_a_rival(paths, expected):
    train = files_by_split(paths.split(), CardConfig())["train"]
    assert (None if rival_kinds(train) else " ".join(train)) == expected


def test_scripts_and_figures_are_not_rows_but_a_table_of_media_stays():
    assert files_by_split(["a.jsonl", "make.py", "logo.png"], CardConfig()) == {
        "train": ["a.jsonl"]
    }
    media = ["1.png", "metadata.csv"]
    assert files_by_split([*media, "make.py"], CardConfig()) == {"train": media}


def test_the_default_config_is_the_only_one_or_the_marked_one():
    en, fr = CardConfig(config_name="en"), CardConfig(config_name="fr", default=True)
    assert choose_config([en], None) is en
    assert choose_config([en, fr], None) is fr
    with pytest.raises(Error, match="several configs. Set options.config. Choose from: en, de"):
        choose_config([en, CardConfig(config_name="de")], None)
