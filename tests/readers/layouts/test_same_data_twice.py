"""Copies, links, and what other tools leave beside their data."""

import gzip
import json
import lzma

import numpy as np
import pyarrow as pa
import pytest

from shardmill import Dataset, Error
from tests.building import build, write_raw
from tests.readers import samples
from tests.readers.reading import read_all
from tests.readers.samples import tar_of, zip_of

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def ids(*numbers):
    return samples.parquet(pa.table({"id": list(numbers)}))


def built_ids(folder, url="raw", files=None, **options):
    root = build(folder, files, sources={"train": [{"url": url, "options": options}]})
    return sorted(Dataset(root).to_arrow()["id"].to_pylist())


def test_compressed_copies_count_once(read_set, caplog):
    text = b"text\nonce\n"
    files = {"a.csv": text, "a.csv.gz": gzip.compress(text), "a.csv.xz": lzma.compress(text)}
    assert read_set(files).column("text") == ["once"]
    assert "a.csv.gz is a copy of" in caplog.text and "layout: plain" in caplog.text
    assert read_set(files, layout="plain").column("text") == ["once"] * 3


def test_a_rotated_log_is_no_copy(read_set, caplog):
    files = {"log.txt": "new\n", "log.txt.gz": gzip.compress(b"old\n")}
    assert read_set(files).column("text") == ["new", "old"]
    assert "share a name but not their content" in caplog.text


def test_mnist_as_torchvision_leaves_it(read_set):
    images, labels = np.arange(8, dtype="u1").reshape(2, 2, 2), np.array([7, 3], "u1")
    plain = {"a-images-idx3-ubyte": samples.idx(images), "a-labels-idx1-ubyte": samples.idx(labels)}
    files = plain | {f"{name}.gz": gzip.compress(content) for name, content in plain.items()}
    assert read_set(files).column("label") == [7, 3]


def test_a_name_in_both_unicode_forms_counts_once(read_set):
    assert len(read_set({"caf\u00e9.txt": "a\n", "cafe\u0301.txt": "a\n"}).rows) == 1


@pytest.mark.parametrize("into", ["", "pets/", "unpacked/top/"])
@pytest.mark.parametrize("name", ["pets.zip", "pets.tar.gz"])
def test_an_archive_beside_its_files_counts_once(tmp_path, name, into):
    pets = {"cat/1.png": b"c", "dog/1.png": b"d"}
    members = {f"top/{path}": content for path, content in pets.items()}
    packed = zip_of(members) if name.endswith("zip") else gzip.compress(tar_of(members))
    files = {name: packed, **{into + path: content for path, content in pets.items()}}
    assert read_all(tmp_path, files).rows == [
        {"image": b"c", "label": "cat"},
        {"image": b"d", "label": "dog"},
    ]


def test_a_namesake_of_a_member_is_still_read(tmp_path):
    files = {"old.zip": zip_of({"a.txt": "old\n"}), "a.txt": "new\n"}
    assert read_all(tmp_path, files).column("text") == ["new", "old"]


def test_links_within_a_source_count_once(tmp_path, caplog):
    write_raw(tmp_path, {"v2/a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    (tmp_path / "raw/latest").symlink_to("v2")
    (tmp_path / "raw/alias.csv").symlink_to("b.csv")
    assert built_ids(tmp_path) == built_ids(tmp_path, "raw/**/*.csv") == [1, 2]
    assert "alias.csv is a link to b.csv" in caplog.text
    assert built_ids(tmp_path, "raw/latest") == [1]
    assert built_ids(tmp_path, layout="plain") == [1, 1, 2, 2]


def test_links_within_an_archive_count_once(tmp_path):
    links = {"latest": "v2", "alias.csv": "b.csv"}
    files = {"a.tar": tar_of({"v2/a.csv": "id\n1\n", "b.csv": "id\n2\n"}, links)}
    assert read_all(tmp_path, files).column("id") == ["2", "1"]
    assert len(read_all(tmp_path, files, layout="plain").rows) == 4


def test_two_images_may_share_a_caption_through_a_link(tmp_path):
    files = {"a.tar": tar_of({"1.png": b"1", "1.txt": "hi", "2.png": b"2"}, {"2.txt": "1.txt"})}
    assert read_all(tmp_path, files).column("text") == ["hi", "hi"]


def test_the_hubs_cache_is_read_through_its_one_snapshot(tmp_path):
    write_raw(tmp_path, {"blobs/ab12": ids(1), "refs/main": "a" * 40})
    for commit in "ab":
        (snapshot := tmp_path / "raw/snapshots" / (commit * 40)).mkdir(parents=True)
        (snapshot / "part.parquet").symlink_to("../../blobs/ab12")
        if commit == "a":
            assert built_ids(tmp_path) == [1]
    with pytest.raises(Error, match=f"2 versions.*snapshots/{'a' * 40}"):
        built_ids(tmp_path)
    assert built_ids(tmp_path, f"raw/snapshots/{'a' * 40}") == [1]


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/attempt_1/part-0.parquet",
        "day=1/_temporary/0/part-0.parquet",
        "_committed_1234",
        "_spark_metadata/0",
        "part-1.parquet._COPYING_",
        "part-1.parquet.part",
        "part-0.parquet.bak",
    ],
)
def test_working_files_are_passed_over_and_named(read_set, caplog, name):
    assert read_set({"part-0.parquet": ids(1), name: ids(2), "_SUCCESS": ""}).column("id") == [1]
    assert name in caplog.text


def test_other_names_with_an_underscore_are_data(read_set, caplog):
    files = {"_background_noise_/1.wav": b"n", "yes/_DSC1.wav": b"y"}
    assert read_set(files).column("label") == ["_background_noise_", "yes"]
    assert not caplog.text


def commit(version, *actions):
    return {f"_delta_log/{version:020}.json": "".join(json.dumps(a) + "\n" for a in actions)}


DELTA = {
    "a.parquet": ids(1, 2),
    "b c.parquet": ids(2),
    "failed.parquet": ids(9),
    "_change_data/cdc.parquet": ids(1),
    **commit(0, {"metaData": {"configuration": {}}}, {"add": {"path": "a.parquet"}}),
    **commit(1, {"remove": {"path": "a.parquet"}}, {"add": {"path": "b%20c.parquet"}}),
}


def test_a_delta_table_gives_its_current_rows(read_set):
    assert read_set(DELTA).column("id") == [2]
    assert sorted(read_set(DELTA, layout="plain").column("id")) == [1, 1, 2, 2, 9]


def test_a_delta_log_is_followed_from_its_checkpoint(read_set):
    adds = pa.table({"add": [{"path": "a.parquet"}, {"path": "b.parquet"}, None]})
    files = {
        **{f"{name}.parquet": ids(n) for n, name in enumerate("abcd")},
        **commit(11, {"remove": {"path": "b.parquet"}}, {"add": {"path": "c.parquet"}}),
    }
    with pytest.raises(Error, match="Delta table whose log is incomplete.*generator"):
        read_set(files)
    files[f"_delta_log/{10:020}.checkpoint.parquet"] = samples.parquet(adds)
    assert read_set(files).column("id") == [0, 2]


def test_a_delta_checkpoint_that_lacks_a_part_is_ignored(read_set):
    part = samples.parquet(pa.table({"add": [{"path": "a.parquet"}]}))
    files = {"a.parquet": ids(1), "b.parquet": ids(2)}
    files[f"_delta_log/{1:020}.checkpoint.{1:010}.{2:010}.parquet"] = part
    files |= commit(1, {"add": {"path": "b.parquet"}})
    with pytest.raises(Error, match="log is incomplete"):
        read_set(files)
    assert read_set(files | commit(0, {"add": {"path": "a.parquet"}})).column("id") == [1, 2]


@pytest.mark.parametrize("url", ["raw/day=1", "raw/day=1/*.parquet"])
def test_a_partition_brings_its_delta_tables_log(tmp_path, url):
    names = ["day=1/old.parquet", "day=1/new.parquet", "day=2/a.parquet"]
    files = {name: ids(n) for n, name in enumerate(names)}
    files |= commit(0, *({"add": {"path": name}} for name in names))
    assert built_ids(tmp_path, url, files | commit(1, {"remove": {"path": names[0]}})) == [1]


def test_a_glob_brings_a_delta_tables_log(tmp_path):
    files = {f"table/{name}": content for name, content in DELTA.items()}
    assert built_ids(tmp_path, "raw/*/*.parquet", files) == [2]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (commit(0, {"add": {"path": "a.parquet", "deletionVector": {"a": 1}}}), "deletion vectors"),
        (commit(0, {"metaData": {"configuration": {"delta.columnMapping.mode": "id"}}}), "mapping"),
        (commit(0, {"protocol": {"minReaderVersion": 4}}), "version 4"),
        (
            commit(0, {"protocol": {"minReaderVersion": 3, "readerFeatures": ["catalogManaged"]}}),
            "feature catalogManaged",
        ),
        ({f"metadata/00001-{UUID}.metadata.json": '{"id": 1}'}, "an Iceberg table"),
        ({f"00000-{n}-{UUID}.parquet": ids(1) for n in (0, 1)}, "an Iceberg table"),
        ({f"{UUID}-0_0-1-2_20240101000000000.parquet": ids(1)}, "a Hudi table"),
        ({f"{UUID}-0_0-1-2_2024010{n}000000000.parquet": ids(1) for n in (1, 2)}, "a Hudi table"),
        ({f"{d}/0.parquet": ids(1) for d in ("base_0000002", "delta_0000001_0000002")}, "Hive"),
        ({f"base_000000{n}_v0000009/0.parquet": ids(1) for n in (1, 2)}, "a Hive table"),
    ],
)
def test_a_table_whose_current_rows_are_unknown_is_refused_by_name(read_set, files, cause):
    files = files | {"a.parquet": ids(1)}
    with pytest.raises(Error, match=f"{cause}.*layout: plain"):
        read_set(files)
    assert set(read_set(files, layout="plain").column("id")) == {1}


def test_shards_of_two_saves_are_warned_of(read_set, caplog):
    names = ["a-00000-of-00001.parquet", "a-00000-of-00002.parquet"]
    assert len(read_set(dict.fromkeys(names, ids(1))).rows) == 2
    assert "two different saves" in caplog.text


def test_rows_added_to_a_hive_table_after_its_base_are_read(read_set):
    files = {"base_0000002/0.parquet": ids(1), "delta_0000003_0000003_0000/0.parquet": ids(2)}
    assert sorted(read_set(files).column("id")) == [1, 2]


@pytest.mark.parametrize("output", ["webdataset", "files", "parquet"])
def test_img2dataset_gives_each_sample_once(read_set, caplog, output):
    members = {f"{n:09}.{end}": f"{end} {n}" for n in range(2) for end in ("jpg", "txt")}
    files = {"00000.parquet": ids(0, 1), "00000_stats.json": '{"count": 2}'} | {
        "webdataset": {"00000.tar": tar_of(members)},
        "files": {f"00000/{name}": content for name, content in members.items()},
        "parquet": {},
    }[output]
    result = read_set(files)
    assert len(result.rows) == 2 and not caplog.text
    assert result.column("text") == ([None] * 2 if output == "parquet" else ["txt 0", "txt 1"])


@pytest.mark.slow
def test_what_datasets_saves_and_caches(tmp_path):
    import datasets

    def rows(*numbers):
        return datasets.Dataset.from_dict({"id": list(numbers)})

    saved = tmp_path / "raw/saved"
    rows(7, 8, 9).save_to_disk(saved, num_shards=3)
    rows(1, 2).save_to_disk(saved, num_shards=2)
    datasets.load_from_disk(str(saved)).map(lambda row: {"id": -row["id"]})
    assert list(saved.glob("cache-*.arrow")) and built_ids(tmp_path, "raw/saved") == [1, 2]

    datasets.DatasetDict(train=rows(1, 2), test=rows(3)).save_to_disk(tmp_path / "raw/splits")
    (tmp_path / "a.csv").write_text("id\n1\n2\n")
    (tmp_path / "b.csv").write_text("id\n3\n")
    by_split = {"train": str(tmp_path / "a.csv"), "test": str(tmp_path / "b.csv")}
    datasets.Dataset.from_csv(by_split, cache_dir=str(tmp_path / "raw/cache"))
    for url, train, test in (
        ("raw/splits", "train/*", "test/*"),
        ("raw/cache", "*-train.arrow", "*-test.arrow"),
    ):
        with pytest.raises(Error, match="named as different splits.*options.members"):
            built_ids(tmp_path, url)
        assert built_ids(tmp_path, url, members=[train]) == [1, 2]
        assert built_ids(tmp_path, url, members=[train, test]) == [1, 2, 3]
