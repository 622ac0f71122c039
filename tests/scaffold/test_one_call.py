import io
import sys

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardmill
from shardmill import Dataset, Error
from shardmill.project import Project
from shardmill.scaffold.authorship import planned_params, write_own
from tests.projects import COLUMNS, make_project, publish, records, run, write_rows
from tests.publishing.website import website


def values(data, column):
    return sorted(data.to_arrow()[column].to_pylist())


def test_a_file_becomes_a_project_that_is_rebuilt_only_on_change_and_can_be_published(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "shardmill")
    write_rows(tmp_path / "a.csv", range(40))
    data = shardmill.build("a.csv", "project", columns=COLUMNS)
    assert sum(len(batch["category"]) for batch in shardmill.Loader(data, max_tokens=256)) == 40

    root = tmp_path / "project"
    before, text = records(root), (root / "params.yaml").read_text()
    caplog.clear()
    assert shardmill.build("a.csv", "project", columns=COLUMNS).revision == data.revision
    assert (records(root), (root / "params.yaml").read_text()) == (before, text)
    assert "reshuffle" not in caplog.text

    write_rows(tmp_path / "a.csv", range(50))
    grown = shardmill.build("a.csv", "project", columns=COLUMNS)
    assert (len(grown), len(data[:])) == (50, 40)
    outcome = publish(root)
    assert (outcome.tag, outcome.revision, outcome.stages) == ("data-v1", grown.revision, {})


def test_tables_of_each_library_and_a_url_make_splits(tmp_path):
    frame = pd.DataFrame({"n": [1, 2, 3], "key": list("abc")}).query("n != 2").set_index("key")
    Image.new("RGB", (4, 4), "red").save(tmp_path / "red.png")
    features = {"n": datasets.Value("int64"), "photo": datasets.Image()}
    features["kind"] = datasets.ClassLabel(names=["zebra", "ant"])
    rows = {"n": [7, 8, 9], "photo": [str(tmp_path / "red.png")] * 3, "kind": [0, 1, 1]}
    hugging = datasets.Dataset.from_dict(rows, datasets.Features(features)).select([2, 0])
    (tmp_path / "b.csv").write_text("n\n20\n")
    with website(tmp_path) as site:
        splits = {
            "test": [pa.table({"n": [5]}), f"{site.url}/b.csv"],
            "train": frame,
            "dev": hugging,
        }
        data = shardmill.build(splits, tmp_path / "project")

    assert (values(data, "n"), values(data, "key")) == ([1, 3], ["a", "c"])
    assert set(data.columns) == {"n", "key", "photo", "kind"}
    assert values(Dataset(tmp_path / "project", "test"), "n") == [5, 20]
    dev = Dataset(tmp_path / "project", "dev")
    assert {row["n"]: dev.classes["kind"][row["kind"]] for row in dev} == {7: "zebra", 9: "ant"}
    assert Image.open(io.BytesIO(dev[0]["photo"])).getpixel((0, 0)) == (255, 0, 0)


def test_a_table_is_replaced_and_removed_but_not_once_the_user_has_changed_it(tmp_path):
    one, two = pa.table({"n": [1]}), pa.table({"n": [2]})
    shardmill.build({"train": one, "test": one}, tmp_path)
    assert values(shardmill.build(two, tmp_path), "n") == [2]
    assert [path.name for path in (tmp_path / "raw").glob("*.parquet")] == ["train.parquet"]

    pq.write_table(pa.table({"n": [3]}), tmp_path / "raw/train.parquet")
    with pytest.raises(Error, match="train.parquet is not as shardmill.build wrote it"):
        shardmill.build(two, tmp_path)
    assert pq.read_table(tmp_path / "raw/train.parquet")["n"].to_pylist() == [3]


def test_edits_to_params_are_kept_or_refused_and_never_overwritten(tmp_path):
    def call(**sections):
        project, sources = Project(tmp_path), {"train": [{"url": "raw"}]}
        write_own(project, planned_params(project, {"sources": sources, **sections}, {}), {})
        return path.read_text()

    path = tmp_path / "params.yaml"
    text = call(shuffle={"seed": 1}, rows={"dedup": True}).replace("seed: 1", "seed: 1  # mine")
    text = text.replace("index: {}", "index: {buckets: 8}")
    path.write_text(text.replace("gates: {}", "gates: {max_row_drop: 0.1}") + "lr: 3\n")

    text = call(shuffle={"seed": 2}, gates={"max_row_drop": 0.5})
    assert all(kept in text for kept in ("seed: 2  # mine", "buckets: 8", "lr: 3", "drop: 0.5"))
    assert "dedup" not in text

    path.write_text(text := text.replace("seed: 2", "seed: 3"))
    for name, keys in {"shuffle": {"seed": 2}, "index": {"buckets": 4}}.items():
        with pytest.raises(Error, match=f"{name} has been edited"):
            call(**{name: keys})
    assert path.read_text() == text
    assert "seed: 3" in call()


def test_a_project_that_was_made_another_way_is_left_alone(tmp_path):
    before = (make_project(tmp_path) / "params.yaml").read_text()
    with pytest.raises(Error, match="did not write"):
        shardmill.build(pa.table({"n": [1]}), tmp_path)
    assert (tmp_path / "params.yaml").read_text() == before


@pytest.mark.parametrize(
    ("source", "sections", "message"),
    [
        ("nowhere.csv", {}, "'nowhere.csv' is no file or folder"),
        ([{"n": 1}], {}, "cannot take a dict as a source"),
        (pd.DataFrame({"n": [1, "a"]}), {}, "cannot be stored.*column n"),
        ({"../up": pa.table({"n": [1]})}, {}, "sources"),
        (pa.table({"n": [1]}), {"colums": {}}, "Did you mean 'columns'"),
        (pa.table({"n": [1]}), {"columns": {"n": {"type": "lable"}}}, "Did you mean 'label'"),
        (pa.table({"n": [1]}), {"columns": {"n": {"tokenizer": print}}}, "cannot. Use dicts"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, source, sections, message):
    with pytest.raises(Error, match=message):
        shardmill.build(source, tmp_path / "project", **sections)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_script_sees_the_summary_and_never_imports_prefect(tmp_path):
    write_rows(tmp_path / "a.csv", range(100))
    code = "import sys, shardmill; shardmill.build('a.csv', 'p'); print('prefect' in sys.modules)"
    done = run(tmp_path, sys.executable, "-c", code)
    assert done.stdout == "False\n"
    assert "\n  category: {type: label}\n" in done.stderr
