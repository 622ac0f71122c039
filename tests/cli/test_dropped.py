"""The record of dropped rows, `Dataset.dropped`, `shardmill rows --dropped` and the funnel."""

import io
import json
import random
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardmill
from shardmill import Dataset, Error
from shardmill.cli.main import main
from shardmill.dropped import pinned_sources
from shardmill.formats import dropped_rows
from shardmill.formats.corrections import CORRECTIONS
from shardmill.report.contents import CONTENTS
from shardmill.report.section import Subject
from shardmill.revisions.resolve import open_revision
from shardmill.shards import division, drop_log, gather_pass, repeats, reshuffle
from shardmill.storage.remote import Remote
from tests.building import build, write_raw
from tests.cli.test_rows import rows  # noqa: F401
from tests.projects import make_project, publish, set_params
from tests.rows.stepping import SPLITS, stored_bytes, write_code

NUMBER = {"n": {"type": "number"}}
LABEL = {"kind": {"type": "label"}}
STEPS = [{"name": "twice", "map": "prep:twice"}, {"name": "long", "where": "length(text) > 3"}]
TWICE = """
def twice(row):
    if row["id"] % 7:
        return [row, row | {"text": row["text"] + "!"}] if row["id"] % 5 == 0 else row
"""


def jsonl(records):
    return "".join(f"{json.dumps(r) if isinstance(r, dict) else r}\n" for r in records)


def words(seed, count=120):
    return " ".join(map(str, random.Random(seed).choices(range(10_000), k=count)))


def places(root, step=None, **opening):
    table = Dataset(root, **opening).dropped(step)
    return [(r["step"], r["source"], r["position"]) for r in table.to_pylist()]


def random_records(seed, count):
    """Records with repeats, short texts, values that are no numbers, and broken lines."""
    draw = random.Random(seed)
    records = [
        {"id": n, "text": "w" * draw.choice([1, 9]) + str(draw.randrange(60)), "n": "1"}
        for n in range(count)
    ]
    for n in draw.sample(range(1, count), 10):
        records[n] = draw.choice(["{broken", records[n] | {"n": "many"}])
    return records


def replay(files, has_steps):
    """What a build should drop, worked out row by row."""
    dropped, kept = [], {}
    for name, records in files.items():
        for position, record in enumerate(records):
            if isinstance(record, str):
                dropped.append(("quarantine", name, position, None, None))
                continue
            texts = [record["text"]]
            if has_steps and record["id"] % 7 == 0:
                dropped.append(("twice", name, position, record, None))
                continue
            if has_steps and record["id"] % 5 == 0:
                texts.append(record["text"] + "!")
            for text in texts:
                if has_steps and len(text) <= 3:
                    dropped.append(("long", name, position, record, None))
                elif record["n"] == "many":
                    dropped.append(("quarantine", name, position, record, None))
                elif text in kept:
                    dropped.append(("dedup", name, position, record, kept[text]))
                else:
                    kept[text] = f"it repeats train/{name}, position {position}"
    return dropped


@pytest.mark.parametrize("has_steps", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_dropped_row_is_on_record_whatever_the_budget(tmp_path, monkeypatch, has_steps):
    for module in (dropped_rows, drop_log, repeats):
        monkeypatch.setattr(module, "GROUP_ROWS", 16)
    files = {"a.jsonl": random_records(0, 200), "b.jsonl": random_records(1, 90)}
    params = {"dedup": {"by": "text"}, "max_bad": 50, "steps": STEPS if has_steps else []}
    for memory, workers in (("20kB", 1), ("1GB", 3)):
        write_code(tmp_path / memory, TWICE)
        raw, runtime = (
            {n: jsonl(r) for n, r in files.items()},
            {"memory": memory, "workers": workers},
        )
        build(tmp_path / memory, raw, rows=params, columns=NUMBER, runtime=runtime)
    assert stored_bytes(tmp_path / "20kB") == stored_bytes(tmp_path / "1GB")
    found = [
        (
            r["step"],
            r["source"],
            r["position"],
            r["row"],
            r["reason"] if r["step"] == "dedup" else None,
        )
        for r in Dataset(tmp_path / "1GB").dropped().to_pylist()
    ]
    expected = replay(files, has_steps)
    assert sorted(found, key=repr) == sorted(expected, key=repr)
    assert [row[1:3] for row in found] == [row[1:3] for row in expected]
    assert places(tmp_path / "1GB", "dedup") == [r[:3] for r in expected if r[0] == "dedup"]


def test_a_file_that_is_read_in_parts_has_the_same_record(tmp_path, monkeypatch):
    monkeypatch.setattr(division, "_HEAD_BYTES", 1000)
    monkeypatch.setattr(division, "_LEAST_PART_BYTES", 4000)
    records = random_records(2, 600)
    for workers in (1, 2):
        params = {"rows": {"max_bad": 10}, "runtime": {"workers": workers}, "columns": NUMBER}
        build(tmp_path / str(workers), {"a.jsonl": jsonl(records)}, **params)
    assert stored_bytes(tmp_path / "1") == stored_bytes(tmp_path / "2")
    bad = [n for n, record in enumerate(records) if "many" in str(record) or record == "{broken"]
    assert places(tmp_path / "2") == [("quarantine", "a.jsonl", n) for n in bad]


def test_the_record_takes_a_few_bytes_a_row_and_holds_no_text(tmp_path):
    draw = random.Random(0)
    table = {"text": [f"secret{draw.randrange(9000)}" for _ in range(40_000)]}
    root = build(tmp_path, {"a.parquet": table}, rows={"where": "text < 'secret5'", "dedup": True})
    [generation] = open_revision(root).manifest.generations()
    assert generation.rows + generation.dropped.rows + generation.repeats.rows == 40_000
    assert generation.dropped.size < generation.dropped.rows
    assert generation.repeats.size < 4 * generation.repeats.rows
    for file in generation.dropped_files():
        assert "secret" not in str(pq.read_table(root / file.path).to_pydict())


def test_the_kept_row_is_right_when_it_changes_without_a_rebuild(tmp_path):
    files = {"train/a.csv": "text\nx\nsame\ny\n", "test/b.csv": "text\nsame\n"}
    params = {"sources": SPLITS, "rows": {"dedup": True, "where": "text <> 'x'"}}
    before = Dataset(build(tmp_path, files, **params))
    assert before.dropped("dedup")["reason"][0].as_py() == "it repeats test/b.csv, position 0"
    after = Dataset(build(tmp_path, {"test/b.csv": "text\nx\nz\nsame\n"}, **params))
    assert after.reader.generations[0].shards == before.reader.generations[0].shards
    assert after.dropped("dedup")["reason"][0].as_py() == "it repeats test/b.csv, position 2"
    assert places(tmp_path, "where") == [("where", "a.csv", 0)]


def test_an_earlier_release_has_no_record_and_an_upgrade_makes_no_revision(
    tmp_path, monkeypatch, caplog
):
    params = {"rows": {"where": "text <> 'x'", "dedup": True}}
    with monkeypatch.context() as earlier:
        earlier.setattr(gather_pass, "merge_parts", lambda *_: None)
        earlier.setattr(reshuffle, "record_repeats", lambda _, own, __: [None] * len(own))
        old = Dataset(build(tmp_path, {"a.csv": "text\nx\ny\ny\na\nb\nc\nd\n"}, **params))
    with pytest.raises(Error, match="no record of 2 rows that an earlier release dropped"):
        old.dropped()
    assert Dataset(build(tmp_path, **params)).revision == old.revision
    build(tmp_path, {"b.csv": "text\nz\nx\n"}, **params)
    assert places(tmp_path) == [("dedup", "a.csv", 2), ("where", "b.csv", 1)]
    assert "no record of 1 row " in caplog.text
    assert "another `shuffle.seed`" in caplog.text
    build(tmp_path, shuffle={"seed": 5}, **params)
    assert len(places(tmp_path)) == 3


def test_a_newer_record_and_a_corrected_reader_are_not_misread(tmp_path, monkeypatch, caplog):
    root = build(tmp_path, {"a.csv": "text\nx\nx\n"}, rows={"dedup": True})
    monkeypatch.setitem(CORRECTIONS, "csv", 99)
    assert Dataset(root).dropped()["row"].to_pylist() == [None]
    assert "reading of csv has been corrected" in caplog.text
    monkeypatch.setattr(dropped_rows, "_VERSION", 0)
    with pytest.raises(Error, match=r"repeats\.parquet has format version 1.*Upgrade"):
        Dataset(root).dropped()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    files = {
        "a.csv": "id,text,Email,source\n16,no,a@b.c,web\n017,no,d@e.f,book\n18,yes,g@h.i,web\n",
        "b.csv": "id,text,Email,source,late\nx,no,j@k.l,web,=1\n20,\x1b[2J,m@n.o,web,2\n",
    }
    params = {"rows": {"where": "text = 'yes'"}, "columns": {"email": {"drop": True}}}
    return build(tmp_path_factory.mktemp("mixed"), files, **params)


def test_where_says_why_a_row_is_missing(mixed, rows):  # noqa: F811
    assert rows(mixed, "--dropped", "--where", "id = 17", "--json") == [
        {
            "step": "where",
            "source": "a.csv",
            "position": 1,
            "reason": "it does not meet the condition",
            "row": {"id": "017", "text": "no", "source": "book"},
        }
    ]
    chosen = ("--columns", "id,position", "--json")
    assert rows(mixed, "--dropped", "--where", "row.source = 'book'", *chosen) == [
        {"id": "017", "position": 1}
    ]
    assert rows(
        mixed, "--dropped", "where", "--where", "source = 'b.csv'", "--limit", 1, *chosen
    ) == [{"id": "x", "position": 0}]
    assert "\x1b" not in rows(mixed, "--dropped") + rows(mixed, "--dropped", "--columns", "text")


def test_a_dropped_column_is_never_shown(mixed, rows, tmp_path):  # noqa: F811
    for name in ("a.parquet", "a.csv", "a.jsonl"):
        rows(mixed, "--dropped", "-o", tmp_path / name)
    table = pq.read_table(tmp_path / "a.parquet")
    assert len(table) == 4
    shown = [table.to_pylist(), Dataset(mixed).dropped().to_pylist(), rows(mixed, "--dropped")]
    assert "@" not in f"{shown}{(tmp_path / 'a.csv').read_text()}"
    assert Dataset(mixed).dropped()["row"][2]["late"].as_py() == "=1"
    for option in (("--columns", "Email"), ("--where", "email LIKE 'a%'")):
        assert "there is no column" in rows(mixed, "--dropped", *option, status=1)
    assert "Did you mean 'where'" in rows(mixed, "--dropped", "wher", status=1)


def test_an_edit_of_params_does_not_change_how_a_build_is_read(tmp_path):
    sources = {"train": [{"url": "raw", "options": {"skip_lines": 1}}]}
    params = {"sources": sources, "rows": {"dedup": True}, "columns": {"b": {"drop": True}}}
    root = build(tmp_path, {"a.csv": "title\na,b\nx,1\nx,2\n"}, **params)
    (root / "params.yaml").unlink()
    assert Dataset(root).dropped()["row"].to_pylist() == [{"a": "x"}]


@pytest.mark.slow
def test_rows_that_came_from_another_revision_are_read_again(tmp_path):
    table = pa.table({"id": [1, 2], "kind": ["x", "y"]})
    parent = shardmill.build(table, tmp_path / "a", columns=LABEL, publish=True)
    child = shardmill.build(parent, tmp_path / "b", rows={"where": "id > 1"})
    assert child.dropped()["row"].to_pylist() == [{"id": 1, "kind": "x"}]


def png(shade):
    Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.slow
def test_rows_come_from_packs_and_ranges_of_the_remote_behind_a_git_url(
    tmp_path,
    monkeypatch,
    rows,  # noqa: F811
):
    sources = {"train": [{"url": "raw/pictures"}], "test": [{"url": "raw/long"}]}
    steps = [{"where": "id % 1000 > 0", "splits": ["test"]}]
    params = {"steps": steps, "dedup": True, "max_bad": 1}
    root = make_project(tmp_path / "p", remote=tmp_path / "remote", sources=sources, columns={})
    set_params(root, rows=params)
    pictures = {f"pictures/cat/{n:04}.png": png(n % 256) + b"\0" * (n // 256) for n in range(1100)}
    pictures |= {"pictures/cat/0500.png": b"no picture", "pictures/cat/0700.png": png(3)}
    long = jsonl({"id": n, "text": f"{n} " * 200} for n in range(8000))
    write_raw(root, {**pictures, "long/a.jsonl": long})
    publish(root)
    assert '"packs"' in (root / "sources.lock").read_text()
    assert main(["rows", str(root), "--dropped", "--limit", "1"]) == 0
    url = f"file://{root}"
    found = Dataset(url).dropped().to_pylist()
    assert [(r["step"], r["source"], r["position"], r["row"]["image"]) for r in found] == [
        ("quarantine", "cat/0500.png", 0, b"no picture"),
        ("dedup", "cat/0700.png", 0, png(3)),
    ]
    assert "<image, " in rows(url, "--dropped")
    sizes, read = [], Remote.read
    monkeypatch.setattr(pinned_sources, "_MOST_FETCHED_WHOLE", 1000)
    monkeypatch.setattr(Remote, "read", lambda *a: sizes.append(len(got := read(*a))) or got)
    options = ("--split", "test", "--dropped", "--columns", "id", "--json")
    assert rows(url, *options, "--limit", 1) == [{"id": 0}]
    assert 0 < sum(sizes) < len(long)
    assert len(rows(url, *options)) == 8


@pytest.mark.slow
def test_withheld_sources_give_null_rows_and_old_revisions_keep_theirs(tmp_path, rows, caplog):  # noqa: F811
    columns = {"category": {"drop": True}}
    root = make_project(tmp_path / "p", remote=tmp_path / "remote", columns=columns)
    write_raw(root, {"z.csv": "text,category\nshort,a\n"})
    set_params(root, rows={"where": "text <> 'short'"})
    publish(root)
    write_raw(root, {"z.csv": "text,category\nlonger,a\n"})
    publish(root)
    assert Dataset(root, rev="data-v1").dropped()["row"].to_pylist() == [{"text": "short"}]
    assert len(Dataset(root).dropped()) == 0
    shutil.rmtree(root / ".shardmill")
    options = (f"file://{root}", "--rev", "data-v1", "--dropped")
    assert [(r["source"], r["row"]) for r in rows(*options, "--json")] == [("z.csv", None)]
    assert "allow_pushing_dropped" in rows(*options, "--where", "text = 'short'", status=1)


def test_the_report_has_the_funnel_with_examples_and_pairs(tmp_path, monkeypatch):
    page = words(0)
    texts = ["<b>x</b>", *map(words, range(9)), f"{page} tail", "y"]
    records = [{"text": text, "email": "a@b.c"} for text in texts]
    params = {
        "steps": [{"name": "long", "where": "length(text) > 8"}],
        "dedup": {"by": "text", "near": 0.8},
        "holdout": {"splits": {"validation": f"text = '{words(5)}'"}},
    }
    root = build(
        tmp_path, {"a.jsonl": jsonl(records)}, rows=params, columns={"email": {"drop": True}}
    )
    sections = [s for describe in CONTENTS for s in describe(Subject(open_revision(root), None))]
    [funnel] = [section for section in sections if section.key in ("funnel", "near")]
    assert [[row[1], *row[3:]] for row in funnel.rows] == [
        ["long", "12", "2", "16.7%", "10"],
        ["dedup", "", "1", "", ""],
        ["stored in train", "", "", "", "8"],
        ["stored in validation", "", "", "", "1"],
    ]
    assert not funnel.examples
    monkeypatch.chdir(root)
    assert main(["report"]) == 0
    html = (root / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in html and "a@b.c" not in html and "--dropped long" in html
    near = html[html.index('id="near"') : html.index('id="columns"')]
    assert f"{page[-60:]} tail" in near and f"{page[-60:]}</bdi>" in near
    assert "train/a.jsonl, position 10" in near and "train/a.jsonl, position 1<" in near


@pytest.mark.slow
def test_training_imports_no_reader_and_dropped_rows_need_neither_prefect_nor_dvc(mixed):
    code = """
import sys, shardmill
data = shardmill.Dataset(sys.argv[1])
assert "shardmill.readers" not in sys.modules
assert len(data.dropped()) == 4
assert not {"prefect", "dvc", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, mixed], check=True)
