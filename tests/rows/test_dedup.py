"""`rows.dedup` with `by` and `near`, in whole builds."""

import json
from itertools import islice

import pytest

from shardmill import Dataset, Error
from shardmill.formats.manifest import POSITION_BITS
from shardmill.params.parser import parse_params
from shardmill.rows.near.minhash import MinHasher
from shardmill.rows.signatures import source_origins
from shardmill.shards import reshuffle, scatter
from tests.building import build
from tests.real_text import dictionary
from tests.shards.stored import catalog, column, shuffled

NEAR = {"dedup": {"by": "text", "near": 0.8}}
SPLITS = {name: [{"url": f"raw/{name}"}] for name in ("train", "dev", "test")}


@pytest.fixture(scope="module")
def pages():
    return list(islice(dictionary(1000), 50, 150))


@pytest.fixture
def read(monkeypatch):
    """The names of the sources that were read."""
    names, original = [], scatter.Input.read

    def noting(item, *arguments, **keywords):
        names.append(item.source.name)
        return original(item, *arguments, **keywords)

    monkeypatch.setattr(scatter.Input, "read", noting)
    return names


def jsonl(texts, first=0, name="text"):
    return "".join(json.dumps({"id": n, name: text}) + "\n" for n, text in enumerate(texts, first))


def ids(root, split="train"):
    return sorted(column(root, "id", split))


def touched(text):
    return text.upper() + " Copied."


@pytest.mark.parametrize("near", [{}, {"near": 0.8}])
def test_by_ignores_other_columns_and_rows_without_it_are_not_all_alike(tmp_path, near):
    files = {
        "a.csv": "id,Text\n0,oat\n1,oat\n2,\n3,\n3,\n4,rye\n",
        "b.jsonl": '{"id": 5, "text": "rye"}\n{"id": 6}\n{"id": 7, "text": null}\n',
    }
    assert ids(shuffled(tmp_path, files, rows={"dedup": {"by": "text", **near}})) == [
        0,
        2,
        3,
        4,
        6,
        7,
    ]


def test_by_takes_several_columns_and_one_that_is_not_stored(tmp_path):
    files = {"a.csv": "id,site,path\n0,a,x\n1,a,y\n2,b,x\n3,a,x\n4,x,a\n"}
    rows, columns = {"dedup": {"by": ["site", "path"]}}, {"path": {"drop": True}}
    assert ids(shuffled(tmp_path, files, rows=rows, columns=columns)) == [0, 1, 2, 4]


def test_without_by_the_stored_columns_count_and_files_must_be_equal(tmp_path, pages):
    texts = [pages[0], touched(pages[0]), pages[0], pages[1]]
    table = {"id": [0, 1, 2, 3], "text": texts, "blob": [b"a", b"a", b"b", b"a"]}
    assert ids(shuffled(tmp_path, {"a.parquet": table}, rows={"dedup": {"near": 0.8}})) == [0, 2, 3]


@pytest.mark.parametrize("columns", [{}, {"talk": {"type": "json"}}])
def test_messages_are_compared_by_their_words(tmp_path, pages, columns):
    texts = [pages[0], pages[1], touched(pages[0]).replace(" ", "\n")]
    talks = [[{"role": "user", "content": text}] for text in texts]
    rows = {"dedup": {"by": "talk", "near": 0.8}}
    root = shuffled(tmp_path, {"a.jsonl": jsonl(talks, name="talk")}, rows=rows, columns=columns)
    assert ids(root) == [0, 1]


def test_near_on_a_column_without_text_says_so(tmp_path):
    root = shuffled(tmp_path, {"a.jsonl": jsonl([[1, 2], [1, 3], [1, 2]])}, rows=NEAR)
    assert ids(root) == [0, 1]
    assert "only equal ones are found" in catalog(root).warnings[0]


def test_other_splits_win_over_train_and_are_counted_among_themselves(tmp_path, pages):
    files = {
        "train/a.jsonl": jsonl(pages[:4]),
        "dev/a.jsonl": jsonl([touched(pages[0]), pages[5]], 10),
        "test/a.jsonl": jsonl(
            [touched(pages[1]), touched(pages[5]), pages[6], pages[6] + " x"], 20
        ),
    }
    columns = {
        "text": {"type": "text", "tokenizer": "bytes", "max_length": 300, "overflow": "split"}
    }
    root = shuffled(tmp_path, files, sources=SPLITS, rows=NEAR, columns=columns)
    assert [set(ids(root, split)) for split in SPLITS] == [{2, 3}, {10, 11}, {20, 21, 22}]
    assert catalog(root).overlap == {"train": {"dev": 0, "test": 0}, "dev": {"test": 1}}


def test_a_holdout_leaves_no_near_copy_in_train(tmp_path, pages):
    files = {"a.jsonl": jsonl([*pages, *map(touched, pages)])}
    holdout = {"fraction": 0.3}
    held = ids(shuffled(tmp_path / "all", files, rows={"holdout": holdout}), "validation")
    root = shuffled(tmp_path / "near", files, rows=NEAR | {"holdout": holdout})
    assert sorted(n % 100 for n in ids(root) + ids(root, "validation")) == list(range(100))
    assert {n % 100 for n in ids(root, "validation")} == {n % 100 for n in held}


def test_a_new_file_and_a_new_threshold_read_only_what_they_change(tmp_path, pages, read):
    before = catalog(shuffled(tmp_path, {"b.jsonl": jsonl(pages[:50])}, rows=NEAR))
    longer = f"{pages[1]} {pages[60][: len(pages[1]) // 2]}"
    new = {"a.jsonl": jsonl([touched(pages[0]), longer, pages[70]], 50)}
    read.clear()
    assert ids(shuffled(tmp_path, new, rows=NEAR)) == [*range(50), 51, 52]
    assert read == ["a.jsonl"]
    added = catalog(tmp_path)

    read.clear()
    assert catalog(shuffled(tmp_path, rows={"dedup": {"by": "text", "near": 0.85}})) == added
    assert read == []
    assert ids(shuffled(tmp_path, rows={"dedup": {"by": "text", "near": 0.5}})) == [*range(50), 52]
    assert read == ["a.jsonl"]
    assert catalog(tmp_path).generations()[0] == before.generations()[0]


def test_a_new_threshold_signs_no_row_and_gives_what_a_fresh_build_does(
    tmp_path, monkeypatch, pages
):
    longer = [f"{page} {pages[n + 50][: len(page) // 2]}" for n, page in enumerate(pages[:20])]
    files = {"a.jsonl": jsonl(pages[:20] + longer)}
    rows = {"where": "id > 0", "holdout": {"fraction": 0.3}, "dedup": {"by": "text", "near": 0.4}}
    fresh = Dataset(build(tmp_path / "fresh", files, rows=rows))
    assert len(Dataset(build(tmp_path / "moved", files, rows=rows | NEAR))) > len(fresh)
    monkeypatch.setattr(MinHasher, "__call__", None)
    assert Dataset(build(tmp_path / "moved", rows=rows)).revision == fresh.revision


def test_the_budget_and_the_workers_change_no_byte(tmp_path, pages):
    texts = [*pages, *map(touched, pages[::3]), "", None, "short"]
    files = {"a.jsonl": jsonl(texts), "b.parquet": {"text": texts[::-1], "id": range(len(texts))}}
    small, large = (
        Dataset(
            build(tmp_path / memory, files, rows=NEAR, runtime={"memory": memory, "workers": n})
        )
        for memory, n in (("50kB", 1), ("1GB", 3))
    )
    assert (small.revision, len(small)) == (large.revision, 105)


@pytest.mark.parametrize("dedup", [{"by": "text"}, NEAR["dedup"]])
def test_both_rows_of_a_repeat_can_be_found_in_their_sources(tmp_path, monkeypatch, pages, dedup):
    calls, original = [], reshuffle.rows_to_drop

    def noting(steps, generations, *arguments):
        dropped = original(steps, generations, *arguments)
        files = [kinds for _, kinds in generations]
        calls.append([
            (
                (number, *source_origins(files[number], repeat["origin"]).tolist()),
                (kept, *source_origins(files[kept], repeat["kept_origin"]).tolist()),
            )
            for number, own in enumerate(dropped.repeats)
            for repeat in own.reshape(-1, 1)
            for kept in repeat["kept_generation"].tolist()
        ])  # fmt: skip
        return dropped

    monkeypatch.setattr(reshuffle, "rows_to_drop", noting)
    rows = {"where": "id % 2 = 1", "dedup": dedup}
    shuffled(tmp_path, {"a.jsonl": jsonl(pages[:4]), "b.jsonl": jsonl(pages[4:10])}, rows=rows)
    shuffled(tmp_path, {"c.jsonl": jsonl([*pages[20:23], pages[9]])}, rows=rows)
    assert calls[-1] == [((1, 3), (0, (1 << POSITION_BITS) + 5))]


def test_a_misspelt_column_is_refused_within_the_first_rows(tmp_path, monkeypatch):
    done = []
    monkeypatch.setattr(scatter._Spiller, "add", lambda _, __, own, ___: done.extend(own.positions))
    with pytest.raises(Error, match=r"dedup\.by: train/a\.jsonl has no column 'txet'.*mean 'text'"):
        shuffled(tmp_path, {"a.jsonl": jsonl(["a"] * 9000)}, rows={"dedup": {"by": "txet"}})
    assert len(done) < 1000


def test_a_file_may_lack_a_column_only_if_it_is_declared(tmp_path):
    files, rows = {"a.csv": "id,text\n0,a\n1,a\n", "b.csv": "id\n2\n3\n"}, {"dedup": {"by": "text"}}
    with pytest.raises(Error, match=r"b\.csv has no column 'text'.*declare it"):
        shuffled(tmp_path, files, rows=rows)
    assert ids(shuffled(tmp_path, rows=rows, columns={"text": {"type": "text"}})) == [0, 2, 3]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{naer: 0.8}", r"dedup\.naer: unknown key. Did you mean 'near'"),
        ("{near: 80}", r"dedup\.near: found 80, but it should be less than or equal to 1"),
        ("{near: true}", r"dedup\.near: found True"),
        ("{by: []}", r"dedup\.by: "),
        ("text", "found 'text', but it should be true, false or"),
    ],
)
def test_bad_params_are_refused(given, message):
    with pytest.raises(Error, match=message):
        parse_params(f"sources: {{train: [{{url: raw}}]}}\nrows: {{dedup: {given}}}".encode())
