"""One file on several workers gives what one worker gives, which reads it from start to end."""

import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import Error
from shardmill.jobs.exchange import Exchange
from shardmill.shards import division
from shardmill.storage.folder import FolderStorage
from tests.building import build
from tests.shards.stored import Watching, digests, rows

PARTS = 8


@pytest.fixture(autouse=True)
def small_files_are_large(monkeypatch):
    monkeypatch.setattr(division, "_LEAST_PART_BYTES", 1)
    monkeypatch.setattr(division, "_HEAD_BYTES", 1500)


class Noting(Watching):
    """Keeps the scatter's labels. On a `cluster`, it counts the bytes fetched of the sources."""

    def __init__(self, root, cluster=False):
        super().__init__(root)
        self.__dict__.update(labels=[], fetched=(fetched := []))

        class Counting(FolderStorage):
            def read(self, key, offset=0, size=None):
                content = super().read(key, offset, size)
                fetched.append(len(content) * ("inputs/" in key))
                return content

            def reading(self, key):
                assert "inputs/" not in key
                return super().reading(key)

        if cluster:
            self.__dict__.update(exchange=Exchange(Counting(root / "exchange")))

    def map(self, verb, step, jobs, workers):
        self.labels.extend(job.label for job in jobs if verb == "scatter")
        return super().map(verb, step, jobs, workers)

    @property
    def readings(self):
        return sum(", from " in label for label in self.labels)


def divided(folder, files, cluster=False, **params):
    """Asserts that the stored files, summary or error are the same. Gives that, and the runner."""
    outcomes = []
    for workers in (1, 2):
        root = folder / str(workers)
        build(root, files, ["download", "checksum"], runtime={"workers": workers}, **params)
        runner = Noting(root, cluster and workers > 1)
        try:
            outcomes.append((runner.reshuffle(), digests(root)))
        except Error as error:
            outcomes.append((str(error), None))
        assert workers > 1 or not runner.readings
    assert outcomes[0] == outcomes[1]
    return outcomes[1][0], runner


def csv(count, end="\n", **odd):
    lines = [odd.get(f"at{n}", f'{n},"a, ""b""{end * (n % 3)}c\rd",{n % 5}') for n in range(count)]
    return "".join(line + end for line in ["id,text,kind", *lines])


def jsonl(count, record=lambda n: {}):
    return "".join(json.dumps({"id": n, "kind": n % 5, **record(n)}) + "\n" for n in range(count))


def parquet(count, group):
    table = pa.table({"id": range(count), "x": [[n, n] for n in range(count)], "kind": [1] * count})
    pq.write_table(table, content := io.BytesIO(), row_group_size=group, use_dictionary=False)
    return content.getvalue()


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", csv(2000)),
        ("a.csv", "\ufeff" + csv(2000, "\r\n", at900="").rstrip()),
        ("a.jsonl", "\ufeff" + jsonl(2000).replace("\n", "\n\n").rstrip()),
        ("day=3/a.parquet", parquet(2000, 125)),
    ],
    ids=["csv", "crlf", "jsonl", "parquet"],
)
def test_each_part_of_a_regular_file_is_read_once(tmp_path, name, content):
    policy = {"dedup": True, "holdout": {"fraction": 0.1}}
    _, runner = divided(tmp_path, {name: content}, columns={"kind": {"type": "label"}}, rows=policy)
    assert runner.readings == 1 + PARTS
    assert len(rows(tmp_path / "2") + rows(tmp_path / "2", "validation")) in (1999, 2000)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_cluster_fetches_only_the_parts(tmp_path, name):
    content = parquet(200_000, 10_000) if "parquet" in name else jsonl(60_000)
    _, runner = divided(tmp_path, {name: content}, cluster=True)
    assert runner.readings == 1 + PARTS
    assert len(content) < sum(runner.fetched) < 2.2 * len(content)


def test_fields_that_come_late_cost_one_more_round(tmp_path):
    content = jsonl(2000, lambda n: {f"f{n // 400}": {"a": n}})
    _, runner = divided(tmp_path, {"a.jsonl": content})
    assert 1 + PARTS < runner.readings < 1 + 2 * PARTS


def test_so_many_late_fields_that_the_reader_looks_ahead(tmp_path):
    divided(tmp_path, {"a.jsonl": jsonl(1200, lambda n: {f"f{n // 20}": n / 2 if n % 20 else n})})


@pytest.mark.parametrize(
    "files, params, said",
    [
        ({"a.csv": csv(2000, at700="1,2", at1700="3")}, {}, "a.csv, line 2101: expected 3"),
        ({"a.csv": csv(2000, at700="1,2", at1700="3")}, {"rows": {"max_bad": 1}}, "found 1"),
        ({"a.csv": csv(2000, at700="1,2", at1700="3")}, {"rows": {"max_bad": 2}}, "2 bad"),
        ({"0.csv": "id,b\n1,2\n3,4\n5\n", "a.csv": csv(90_000, at900="1")}, {}, "0.csv, line 4"),
        ({"a.csv": csv(2000, at1500="1x,a,1")}, {}, "the cell in a.csv, line 4502"),
        ({"a.csv": csv(2000)}, {"rows": {"holdout": {"fraction": 0.1, "by": "b"}}}, "no column"),
        ({"a.jsonl": jsonl(2000, lambda n: {"x": [n] * (1 + (n > 999))})},
         {"columns": {"x": {"type": "tensor"}}}, "a.jsonl, line 1001"),
        ({"a.jsonl": jsonl(2000, lambda n: {"x": {500: 1, 1500: "a"}.get(n)})}, {}, "line 1501"),
        ({"a.jsonl": jsonl(2000, lambda n: {"x": {"a": None} if n < 1900 else {}})}, {}, "2,000"),
        ({"a.csv.gz": gzip.compress(csv(2000).encode())}, {}, "2,000"),
        ({"a.csv": csv(2000).encode("utf-16")}, {}, "2,000"),
        ({"a.parquet": parquet(2000, 2000)}, {}, "2,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_errors_warnings_and_places_are_the_same(tmp_path, files, params, said):
    assert said in divided(tmp_path, files, **params)[0]


@pytest.mark.parametrize("seed", range(8))
def test_any_damage_is_read_the_same(tmp_path, seed):
    chance = random.Random(seed)
    name, text = [("a.csv", csv(600)), ("a.jsonl", jsonl(600))][seed % 2]
    marks = ['"', "\n", "\r", ",", " \n", ".5", '"x": 1, ', "\nid,text,kind\n", "\udcff", "{"]
    for _ in range(chance.choice([1, 3, 20])):
        at = chance.randrange(len(text))
        text = text[:at] + chance.choice(marks) + text[at:]
    policy = {"max_bad": chance.choice([1, 1000, 1000])}
    divided(tmp_path, {name: text.encode(errors="surrogateescape")}, rows=policy)
