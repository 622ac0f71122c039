import shutil

from shardmill.report.comparison import diff
from shardmill.revisions.dataset import Dataset
from shardmill.revisions.resolve import open_revision
from tests.building import build
from tests.projects import git


def test_revisions_lists_tags_in_number_order_from_a_clone_or_a_url(clone, project, cli):
    git(clone, "tag", "data-v10", "data-v2^{commit}")
    git(clone, "tag", "data-v02")
    _, listed = cli(clone, "revisions", "--json")
    assert [(entry["tag"], entry["rows"]["train"]) for entry in listed] == [
        ("data-v1", 3000),
        ("data-v2", 3200),
        ("data-v10", 3200),
    ]
    assert listed[0]["revision"] == Dataset(clone, rev="data-v1").revision
    assert listed[0]["commit"] == git(clone, "rev-parse", "data-v1^{commit}")
    assert cli(clone.parent, "revisions", project.as_uri(), "--json")[1] == listed[:2]


def test_revisions_shows_an_untagged_build_and_a_tag_whose_data_is_gone(
    project_without_remote, cli
):
    git(project_without_remote, "tag", "-d", "data-v2")
    for place in (".dvc/cache", ".shardmill/store"):
        shutil.rmtree(project_without_remote / place)
    _, first, second = cli(project_without_remote, "revisions")[1].splitlines()
    assert first.startswith("data-v1") and first.endswith("data not available")
    assert second.startswith("(untagged)") and second.endswith("train 3,200")


def test_diff_shows_sources_rows_and_classes(clone, cli):
    status, text = cli(clone, "diff", "data-v1")
    assert status == 0
    for line in (
        "data-v1 -> data-v2",
        "classes of category added: new",
        "  rows: 3,000 -> 3,200 (+200)",
        "  sources added: b.csv",
        "  rows by category: new +200",
    ):
        assert line in text.splitlines()
    train = cli(clone, "diff", "data-v2", "data-v1", "--json")[1]["splits"]["train"]
    assert (train["sources"]["removed"], train["shards_new"]) == (["b.csv"], 0)
    assert "the same revision" in cli(clone, "diff", "data-v2")[1]


def test_diff_shows_schema_lengths_changed_files_and_new_splits(tmp_path):
    a = build(tmp_path / "a", {"t/a.parquet": {"ids": [[1], [1, 2], [1, 2, 3]]}})
    longer = {"ids": [[1] * 9], "line\nbreak": [1.5]}
    sources = {"train": [{"url": "raw"}], "test": [{"url": "raw/t/a.parquet"}]}
    b = build(tmp_path / "b", {"t/a.parquet": longer}, sources=sources)
    changes = diff(open_revision(a), open_revision(b))
    assert changes.schema == {"line\nbreak": (None, "number float64")}
    assert changes.splits["train"].sources.changed == ["t/a.parquet"]
    assert changes.splits["test"].rows == (0, 1)
    assert (
        "lengths: min 1 -> 9, p50 2 -> 9, p90 3 -> 9, p99 3 -> 9, max 3 -> 9" in changes.describe()
    )
    assert "column line\\nbreak: absent" in changes.describe()


def test_trace_names_a_rows_source_and_position(published, cli):
    root = published / "project"
    number = int(bytes(Dataset(root)[3100]["text"]).split()[1])
    assert cli(root, "trace", "3100") == (0, f"row 3100: b.csv, position {number - 3000}\n")
    assert cli(root, "trace", "3100", "--json")[1] == [
        {"row_id": 3100, "source": "b.csv", "position": number - 3000}
    ]
    status, text = cli(root, "trace", "3100", "--rev", "data-v1")
    assert (status, "train has 3,000 rows" in text) == (1, True)
