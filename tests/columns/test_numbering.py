"""Class numbers mean the same in every file, or the build says that they do not."""

import json

import pyarrow as pa
import pytest

from shardmill import Dataset, Error, Loader
from shardmill.project import COLUMNS_LOCK
from tests.building import build
from tests.readers import samples


def hub(values, feature):
    info = {"info": {"features": {"y": feature}}}
    table = pa.table({"y": values}, metadata={"huggingface": json.dumps(info)})
    return samples.parquet(table)


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


def built(folder, files, column=None, **params):
    data = Dataset(build(folder, files, columns={"y": column} if column else {}, **params))
    return data, sorted(data.to_arrow()["y"].to_pylist(), key=str)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (None, [-1, 0, 1, 1]),
        ({"type": "label", "num_classes": 2}, [-1, 0, 1, 1]),
        ({"type": "label", "classes": ["bad", "good"]}, [-1, 0, 1, 1]),
        ({"type": "label", "classes": ["yes", "no"]}, [-1, 0, 0, 1]),
        ({"type": "label", "missing": "unknown"}, [0, 1, 1, 2]),
    ],
)
def test_unlabelled_rows_keep_their_mark(tmp_path, column, expected):
    data, _ = built(tmp_path, {"a.parquet": hub([0, 1, -1, 1], class_label("no", "yes"))}, column)
    assert sorted(next(iter(Loader(data, batch_size=8)))["y"].tolist()) == expected


def test_a_split_may_have_no_label_at_all(tmp_path):
    feature = class_label("no", "yes")
    files = {"a.parquet": hub([1, 0], feature), "b.parquet": hub([-1, -1], feature)}
    sources = {"train": [{"url": "raw/a.parquet"}], "test": [{"url": "raw/b.parquet"}]}
    test = Dataset(build(tmp_path, files, sources=sources, rows={"dedup": True}), "test")
    assert (test.to_arrow()["y"].to_pylist(), test.classes["y"]) == ([-1], ["no", "yes"])
    with pytest.raises(Error, match="1 rows have no 'y'"):
        test.balanced("y")


def test_a_number_beyond_the_files_classes_is_a_bad_record(tmp_path):
    with pytest.raises(Error, match="a.parquet, row 2.*the label is outside"):
        built(tmp_path, {"a.parquet": hub([0, 2], class_label("no", "yes"))})


@pytest.mark.parametrize("kind", ["List", "Sequence", None])
def test_lists_that_are_numbered_differently_are_refused_until_declared(tmp_path, caplog, kind):
    def tags(*names):
        feature = class_label(*names)
        values = [[names.index("PER"), -100]]
        return hub(values, {"_type": kind, "feature": feature} if kind else [feature])

    files = {"a.parquet": tags("O", "PER"), "b.parquet": tags("O", "PER", "LOC")}
    assert built(tmp_path, files)[1] == [[1, -100]] * 2 and "class" not in caplog.text
    files["b.parquet"] = tags("O", "LOC", "PER")
    with pytest.raises(Error, match="1 for the class 'PER' in train/a.parquet, but 2.*`classes`"):
        built(tmp_path, files)
    by_name = {"type": "sequence", "classes": ["O", "PER", "LOC"]}
    assert built(tmp_path, files, by_name)[1] == [[1, -100]] * 2 and "class" not in caplog.text
    assert built(tmp_path, files, {"type": "sequence"})[1] == [[1, -100], [2, -100]]
    assert "1 for the class 'PER'" in caplog.text


def test_lists_of_classes_may_be_labels(tmp_path):
    files = {
        "a.parquet": hub([[0]], [class_label("cat", "dog")]),
        "b.parquet": hub([[1, 0]], [class_label("dog", "cat")]),
    }
    data, values = built(tmp_path, files, {"type": "label", "multiple": True})
    assert (data.classes["y"], values) == (["cat", "dog"], [[0, 1], [0]])


def test_classes_within_objects_are_compared_too(tmp_path):
    files = {
        f"{names[0]}.parquet": hub([{"kind": [0]}], {"kind": [class_label(*names)]})
        for names in (("cat", "dog"), ("dog", "cat"))
    }
    with pytest.raises(Error, match="'kind: cat'"):
        built(tmp_path, files)


def test_coco_splits_that_number_their_categories_differently(tmp_path, caplog):
    def rows(columns=None, **categories):
        listed = [{"id": number, "name": name} for name, number in categories.items()]
        files = {f"{s}/{n}.png": samples.png(1) for s in "ab" for n in "ab"}
        files |= {"a/a.json": samples.coco(), "b/b.json": samples.coco(categories=listed)}
        sources = {
            s: [{"url": f"raw/{f}", "format": "coco"}] for s, f in (("train", "a"), ("test", "b"))
        }
        root = build(tmp_path, files, sources=sources, columns=columns or {})
        return [max(Dataset(root, s).to_arrow()["category_ids"].to_pylist()) for s in sources]

    assert rows(cat=1, dog=3) == [[3, 1], [3, 1]] and "category_ids" not in caplog.text
    with pytest.raises(Error, match="'category_ids' has 3 for the class 'cat' in test/b.json"):
        rows(cat=3, dog=1)
    by_name = {"category_ids": {"type": "sequence", "classes": ["cat", "dog"]}}
    assert rows(by_name, cat=3, dog=1) == [[1, 0], [0, 1]]
    assert rows(cow=1, hen=3) and "1 is 'cow' in test/b.json, but 'cat'" in caplog.text


def test_a_class_in_two_unicode_forms_is_one_and_keeps_its_number(tmp_path):
    files = {"a.csv": "y\ncaf\u00e9\ncafe\u0301\ntea\n"}
    data, values = built(tmp_path, files, {"type": "label"})
    assert (data.classes["y"], values) == (["caf\u00e9", "tea"], [0, 0, 1])

    lock = json.loads((tmp_path / COLUMNS_LOCK).read_text())
    lock["classes"]["y"] = ["tea", "cafe\u0301"]
    (tmp_path / COLUMNS_LOCK).write_text(json.dumps(lock))
    data, values = built(tmp_path, files, {"type": "label"})
    assert (data.classes["y"], values) == (["tea", "cafe\u0301"], [0, 1, 1])
    assert built(tmp_path, files, {"type": "label", "classes": ["tea", "cafe\u0301"]})[1] == values
