"""`shardmill rows` and the row counts of `shardmill diff`."""

import base64
import csv
import io
import json
import os
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import Dataset
from shardmill.cli.main import main
from shardmill.report.comparison import diff
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.resolve import open_revision
from tests import real_tokenizers
from tests.building import build
from tests.projects import git, make_project, publish, set_params, texts

HOSTILE = ["\x1b[2Jgone\r\nnext", "\x9b31m\u202eabc\x7f", "=1+1", " @SUM(A1)", "-x", "日本語" * 40]


@pytest.fixture
def rows(capsys):
    """Runs the command on a project, and returns what it printed. JSON Lines are parsed."""

    def command(root, *args, status=0):
        capsys.readouterr()
        assert main(["rows", str(root), *map(str, args)]) == status
        printed = capsys.readouterr()
        if "--json" in args:
            return [json.loads(line) for line in printed.out.split("\n")[:-1]]
        return printed.out + printed.err

    return command


@pytest.fixture
def screen(rows, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")

    def command(*args):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        return rows(*args).splitlines()

    return command


@pytest.fixture
def blocks_read(monkeypatch):
    read, original = [], SplitReader.read_blocks

    def counting(self, g, ids, columns=None):
        read.extend((g, int(block)) for block in ids)
        return original(self, g, ids, columns)

    monkeypatch.setattr(SplitReader, "read_blocks", counting)
    return read


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    table = {"=t\x1b": HOSTILE, "n": range(-3, 3), "label": HOSTILE}
    folder = tmp_path_factory.mktemp("hostile")
    return build(folder, {"a.parquet": table}, columns={"label": {"type": "label"}})


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    """A project with a full row and a row of nulls, and the full row's image."""
    import soundfile
    from PIL import Image

    Image.new("RGB", (3, 2), "red").save(image := io.BytesIO(), "PNG")
    soundfile.write(audio := io.BytesIO(), np.zeros(80), 8000, format="WAV")
    table = {
        "id": [0, 1],
        "text": ["héllo", None],
        "label": ["dog", None],
        "tags": [["b", "a"], None],
        "image": [image.getvalue(), None],
        "audio": [audio.getvalue(), None],
        "grid": [[1, 2, 3, 4, 5, 6], None],
        "steps": [[[[1, 2]], [[3, 4]]], None],
        "extra": ['{"k": [1]}', None],
        "score": pa.array([0.1, float("nan")], pa.float32()),
        "half": pa.array([0.5, float("inf")], pa.float16()),
        "when": pa.array([1, None], pa.timestamp("ns")),
        "nested": [{"day": date(2020, 1, 2), "cost": Decimal("1.50"), "none": [None]}, None],
        "pairs": pa.array([[("a", 0.1)], None], pa.map_(pa.string(), pa.float32())),
    }
    columns = {
        "text": {"type": "text", "tokenizer": "bytes"},
        "label": {"type": "label", "classes": ["cat", "dog"]},
        "tags": {"type": "label", "multiple": True},
        "image": {"type": "image"},
        "audio": {"type": "audio"},
        "grid": {"type": "tensor", "shape": [2, 3]},
        "steps": {"type": "sequence", "shape": [1, 2]},
        "extra": {"type": "json"},
    }
    both = pa.table(table)
    files = {"a.parquet": both[:1], "b.parquet": both[1:].select(["id", "score", "half"])}
    return build(tmp_path_factory.mktemp("kinds"), files, columns=columns), image.getvalue()


def test_rows_come_in_stored_order_with_text_decoded_and_labels_named(published, rows):
    root = published / "project"
    found = rows(root, "--json")
    assert [row["text"] for row in found] == texts(root)
    assert {row["category"] for row in found} == {"odd", "even", "new"}
    assert len(rows(root, "--json", "--rev", "data-v1")) == 3000
    assert rows(root, "--where", "row_id = 3100").splitlines() == [
        "row_id\ttext\tcategory",
        f"3100\t{texts(root)[3100]}\tnew",
    ]


def test_where_sees_what_is_shown_and_limit_counts_what_it_keeps(published, rows):
    root = published / "project"
    where = "category = 'new' AND text LIKE 'row 31%'"
    found = rows(root, "--json", "--where", where, "--columns", "text", "--limit", 70)
    assert found == [{"text": t} for t in texts(root)[3000:] if t.startswith("row 31")][:70]
    as_ids = rows(root, "--json", "--tokens", "--where", "text[5] = 55")
    view = Dataset(root).where("text[5] = 55").to_arrow()
    assert [row["text"] for row in as_ids] == view["text"].to_pylist() != []


def test_the_first_rows_of_a_git_url_take_one_block(project, rows, blocks_read):
    (project / ".dvc/config").write_text(
        f"[core]\nremote = r\n['remote \"r\"']\nurl = {project.parent / 'remote'}\n"
    )
    git(project, "commit", "-qm", "Name the remote in full", ".dvc/config")
    found = rows(f"file://{project}", "--rev", "HEAD", "--limit", 2, "--json")
    assert blocks_read == [(0, 0)]
    assert [row["text"] for row in found] == texts(project)[:2]


def test_a_closed_pipe_is_no_error(published):
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "shardmill", "rows", published / "project"]
    done = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, timeout=120)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--columns", "text,categroy"], "no column 'categroy'. Did you mean 'category'?"),
        (["--where", "txt = 'a'"], "no column 'txt'. Did you mean 'text'?"),
        (["--split", "trian"], "Did you mean 'train'?"),
        (["--split", "trian", "--diff", "data-v1"], "Did you mean 'train'?"),
        (["--limit", "-1"], "--limit is -1"),
        (["-o", "rows.xls"], "Name a .parquet, .csv or .jsonl file"),
    ],
)
def test_bad_options_are_refused_before_any_reading(published, rows, blocks_read, args, message):
    printed = rows(published / "project", *args, status=1)
    assert printed.startswith("error:") and message in printed and not blocks_read


def test_a_failed_export_leaves_the_earlier_file(published, rows, tmp_path):
    (path := tmp_path / "rows.csv").write_text("earlier")
    where = "CASE WHEN row_id > 3000 THEN CAST(text AS INT) > 0 ELSE true END"
    assert "cannot be worked out" in rows(
        published / "project", "--where", where, "-o", path, status=1
    )
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_text_stays_text_in_a_pipe_in_json_and_on_a_screen(hostile, rows, screen, capsys):
    lines = rows(hostile).splitlines()
    assert len(lines) == 7 and all(line.replace("\t", "").isprintable() for line in lines)
    assert any(r"\x1b[2Jgone\r\nnext" in line for line in lines)
    main(["rows", str(hostile), "--json"])
    lines = capsys.readouterr().out.splitlines()
    assert all(map(str.isprintable, lines))
    assert sorted(json.loads(line)["=t\x1b"] for line in lines) == sorted(HOSTILE)
    lines = screen(hostile)
    assert len(lines) == 7 and all(map(str.isprintable, lines))
    assert max(len(line) + sum(c in "日本語" for c in line) for line in lines) <= 60


def test_no_csv_cell_is_a_formula(hostile, rows, tmp_path):
    rows(hostile, "-o", tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(newline="") as file:
        header, *found = csv.reader(file)
    assert header == ["'=t\x1b", "n", "label"]
    marked = [*HOSTILE[:2], "'=1+1", "' @SUM(A1)", "'-x", HOSTILE[5]]
    assert {int(n): text for text, n, _ in found} == dict(enumerate(marked, -3))
    assert "'=1+1" in [label for _, _, label in found]


def test_a_screen_gets_twenty_rows_or_one_row_whole(published, hostile, screen):
    lines = screen(published / "project")
    assert lines[0].split() == ["row_id", "text", "category"]
    assert len(lines) == 22 and "--limit N shows more" in lines[-1]
    assert f"label   {HOSTILE[5]}" in screen(hostile, "--where", "n = 2")
    assert screen(hostile, "--where", "n = 9") == ["No rows."]


def test_every_kind_in_json_csv_and_text(every_kind, rows, tmp_path):
    root, image = every_kind
    full, empty = sorted(rows(root, "--json"), key=lambda row: row["id"])
    assert base64.b64decode(full["image"]) == image and sorted(full["tags"]) == ["a", "b"]
    assert {k: v for k, v in full.items() if k not in ("image", "audio", "tags")} == {
        "id": 0,
        "text": "héllo",
        "label": "dog",
        "grid": [[1, 2, 3], [4, 5, 6]],
        "steps": [[[1, 2]], [[3, 4]]],
        "extra": {"k": [1]},
        "score": 0.1,
        "half": 0.5,
        "when": "1970-01-01 00:00:00.000000001",
        "nested": {"day": "2020-01-02", "cost": "1.50", "none": [None]},
        "pairs": [["a", 0.1]],
    }
    assert {k: v for k, v in empty.items() if v is not None} == {"id": 1, "half": "Infinity"}
    for form in (["--json"], ["-o", tmp_path / "none.parquet"], ["-o", tmp_path / "none.csv"], []):
        assert "héllo" not in rows(root, "--where", "id > 1", *form)
    assert len(pq.read_table(tmp_path / "none.parquet")) == 0
    rows(root, "-o", tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open() as file:
        cells = min(csv.DictReader(file), key=lambda row: row["id"])
    assert (json.loads(cells["grid"]), cells["image"]) == (full["grid"], full["image"])
    assert f"\t<image, {len(image)} B>\t" in rows(root) and "<2x3> 1, 2, 3," in rows(root)


@pytest.mark.slow
def test_datasets_opens_the_parquet_file_with_its_features(every_kind, rows, tmp_path):
    import datasets

    rows(every_kind[0], "-o", path := tmp_path / "rows.parquet")
    assert pq.read_table(path).sort_by("id")["label"].to_pylist() == [1, -1]
    rows(every_kind[0], "--columns", "id,text,label,tags,image,audio,grid,extra", "-o", path)
    data = datasets.Dataset.from_parquet(str(path), cache_dir=str(tmp_path / "cache")).sort("id")
    assert data.features["label"] == datasets.ClassLabel(names=["cat", "dog"])
    assert data.features["tags"] == datasets.List(datasets.ClassLabel(names=["a", "b"]))
    assert data.features["audio"] == datasets.Audio()
    full, empty = data.remove_columns("audio")
    assert full["image"].getpixel((2, 1)) == (255, 0, 0) and empty["image"] is None
    assert (full["text"], full["label"], full["extra"]) == ("héllo", 1, {"k": [1]})
    assert (full["grid"], empty["grid"]) == ([[1, 2, 3], [4, 5, 6]], None)


@pytest.mark.slow
def test_special_tokens_show_only_where_they_stand_for_something(tmp_path, rows):
    real_tokenizers.fetch()
    bert = {"type": "text", "tokenizer": real_tokenizers.BERT}
    table = {"text": ["a \U0001f600 cat"], "q": ["who"], "a": ["me"]}
    root = build(tmp_path, {"a.parquet": table}, columns={"text": bert, "q": bert | {"pair": "a"}})
    [row] = rows(root, "--json")
    assert (row["text"], row["q"]) == ("a [UNK] cat", "[CLS] who [SEP] me [SEP]")


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    """data-v2 adds 304 rows, removes 2 and changes 1. It renumbers classes and adds a column."""
    root = tmp_path_factory.mktemp("corrected") / "project"

    def write(name, numbers, text="row {}".format, **more):
        table = {"id": numbers, "text": list(map(text, numbers))}
        table["category"] = [("even", "odd")[n % 2] for n in numbers]
        pq.write_table(pa.table(table | more), root / "raw" / name)

    make_project(root, sources={"train": [{"url": "raw/*.parquet"}]})
    set_params(root, rows={"key": "id"}, gates={"allow_schema_change": True})
    write("a.parquet", range(500))
    publish(root)
    kept = [n for n in range(504) if n not in (3, 4)]
    write("a.parquet", kept, lambda n: "mended" if n == 17 else f"row {n}", change=[0.5] * 502)
    write("b.parquet", range(1000, 1300))
    set_params(root, columns={"category": {"type": "label", "classes": ["odd", "even"]}})
    publish(root)
    return root


def test_diff_counts_rows_added_removed_and_changed(corrected, cli):
    text = cli(corrected, "diff", "data-v1", "data-v2")[1]
    assert "  rows: 500 -> 802 (+302)\n    304 added, 2 removed, 1 changed\n" in text
    back = cli(corrected, "diff", "data-v2", "data-v1", "--json")[1]["splits"]["train"]
    assert back["row_changes"] == {"added": 2, "removed": 304, "changed": 1, "key": "id"}
    assert "304" not in cli(corrected, "diff", "data-v1", "--quick")[1]


def test_diff_reads_nothing_when_files_were_only_added(published, cli, blocks_read):
    assert "200 added, 0 removed, 0 changed" in cli(published / "project", "diff", "data-v1")[1]
    assert not blocks_read


def test_a_class_that_is_renamed_changes_rows_in_the_same_shards(tmp_path):
    def revision(name, classes):
        columns = {"y": {"type": "label", "classes": classes}}
        return open_revision(build(tmp_path / name, {"a.csv": "y\n0\n1\n1\n"}, columns=columns))

    old, new = revision("old", ["cat", "dog"]), revision("new", ["cat", "fox"])
    assert diff(old, new, match_rows=True).splits["train"].row_changes.changed == 2


def test_rows_lists_what_differs(corrected, rows, tmp_path):
    changed, *others = rows(corrected, "--diff", "data-v1", "--json")
    assert changed == {
        "_change": "changed",
        "id": 17,
        "text": "mended",
        "category": "odd",
        "change": 0.5,
        "before": {"text": "row 17"},
    }
    removed = {(row["id"], row["category"]) for row in others if row["_change"] == "removed"}
    assert removed == {(3, "odd"), (4, "even")}
    added = sorted(row["id"] for row in others if row["_change"] == "added")
    assert added == [*range(500, 504), *range(1000, 1300)]
    assert rows(corrected, "--diff", "data-v2", "--json") == []
    path = tmp_path / "removed.parquet"
    rows(corrected, "--diff", "data-v1", "--where", "_change = 'removed'", "-o", path)
    assert pq.read_table(path).sort_by("id")["category"].to_pylist() == [0, 1]


@pytest.mark.slow
def test_each_changed_row_gets_its_own_former_values_though_types_and_splits_differ(root, rows):
    gates = {"allow_schema_change": True, "max_row_drop": None}
    for seed, value in enumerate(["{}", "x{}"]):
        lines = (f"t,odd,{n},{value.format(n) if n % 2 else n}\n" for n in range(60))
        (root / "raw/a.csv").write_text("text,category,id,v\n" + "".join(lines))
        holdout = {"splits": {"test": "id >= 50"}} if seed else None
        set_params(root, rows={"key": "id", "holdout": holdout}, shuffle={"seed": seed})
        set_params(root, gates=gates)
        publish(root)
    found = rows(root, "--diff", "data-v2", "--json", "--where", "change = 'changed'")
    assert {row["v"]: row["before"] for row in found} == {
        f"x{n}": {"v": str(n)} for n in range(1, 50, 2)
    }
    moved = rows(root, "--diff", "data-v2", "--json", "--split", "test", "--columns", "id,change")
    assert sorted(tuple(row.values()) for row in moved) == [(n, "added") for n in range(50, 60)]
