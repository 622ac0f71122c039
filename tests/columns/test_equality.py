"""Equal values are equal, to dedup and to a holdout, however they were written."""

import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.columns.fingerprint import ReadColumn, holdout_hashes
from shardmill.compute.value_bytes import as_bytes
from tests.shards.stored import catalog, column, rows, shuffled

DEDUP = {"dedup": True}
LARGE = "".join(f'{{"a": [{2**60 + n}]}}\n' for n in range(60))
NUMBERS = [0, 1, -3, 12, 1200, 0.5, -1.25, 12.5, None]
# What is read as a number without being declared one, and then what needs the declaration.
SPELLINGS = [
    "{:g}".format,
    "{:.2f}".format,
    "{:e}".format,
    " {:g} ".format,
    "{:+g}".format,
    "{:07g}".format,
]


def written(suffix, spell, records):
    """`records` are (x, tag), where x is a number or None."""
    if suffix == "csv":
        return "x,tag\n" + "".join(f"{'' if x is None else spell(x)},{t}\n" for x, t in records)
    if suffix == "jsonl":
        return "\n".join(json.dumps({"tag": tag, "x": x}) for x, tag in records)
    xs, tags = zip(*records, strict=True)
    return {"X": pa.array(xs, pa.float32()), "tag": tags}


@st.composite
def spelt_files(draw):
    is_declared = draw(st.booleans())
    record = st.tuples(st.sampled_from(NUMBERS), st.sampled_from("ab"))
    file = st.tuples(
        st.sampled_from(["csv", "csv", "jsonl", "parquet"]),
        st.sampled_from(SPELLINGS if is_declared else SPELLINGS[:4]),
        st.lists(record, min_size=8, max_size=30),
    )
    return is_declared, draw(st.lists(file, min_size=2, max_size=4))


@settings(max_examples=20)
@given(spelt_files(), st.sampled_from(["2kB", "1GB"]), st.sampled_from([None, "x"]), st.booleans())
def test_formats_spellings_and_budgets_make_no_difference(
    tmp_path_factory, data, memory, by, dedup
):
    is_declared, files = data
    params = {
        "columns": {"x": {"type": "number"}} if is_declared else {},
        "rows": {"dedup": dedup, "holdout": {"fraction": 0.4, "by": by}},
        "runtime": {"memory": memory},
    }
    contents = {f"{n}.{file[0]}": written(*file) for n, file in enumerate(files)}
    root = shuffled(tmp_path_factory.mktemp("p"), contents, **params)
    records = [record for _, _, some in files for record in some]
    for split in ("train", "validation"):
        found = [({k.lower(): v for k, v in row.items()}) for row in rows(root, split)]
        expected = [
            record
            for record in (set(records) if dedup else records)
            if is_held_out(*record, by) == (split == "validation")
        ]
        pairs = [(row.get("x"), row["tag"]) for row in found]
        assert sorted(pairs, key=by_value) == sorted(expected, key=by_value)


def by_value(record):
    return record[0] is None, record[0] or 0, record[1]


def is_held_out(x, tag, by):
    """As release 0.1.0 dealt a row that was spelt in the plain way."""
    cells = {"group": x} if by and x is not None else {"x": x, "tag": tag}
    digests = (
        xxhash.xxh3_128_digest(str(value).encode(), xxhash.xxh3_64_intdigest(name.encode()))
        for name, value in cells.items()
        if value is not None
    )
    return sum(int.from_bytes(digest[8:], "little") for digest in digests) % 2**64 < 0.4 * 2**64


NOON = dt.datetime(2026, 6, 1, 12, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([NOON, NOON.replace(year=1960)], [pa.timestamp(u) for u in ("s", "ms", "us", "ns")]),
        ([NOON], [pa.timestamp("us", "UTC"), pa.timestamp("ns", "Asia/Tokyo")]),
        ([dt.time(1, 2, 3), dt.time(0)], [pa.time32("s"), pa.time32("ms"), pa.time64("ns")]),
        ([dt.timedelta(seconds=n) for n in (0, 1, -60)], map(pa.duration, ("s", "us", "ns"))),
        ([Decimal("1.5"), Decimal(100), Decimal(0)], [pa.decimal128(9, 1), pa.decimal128(20, 9)]),
        ([[1, None], [None], [2]], [pa.list_(pa.int8()), pa.list_(pa.float32())]),
    ],
)
def test_units_zones_and_widths_do_not_tell_values_apart(values, types):
    first, *others = (as_bytes(pa.array(values, kind)) for kind in types)
    assert len(set(first)) == len(values)
    assert others and all(other == first for other in others)


@pytest.mark.parametrize("cells", [[7, None, -2], ["a", "", None, "é"]])
@pytest.mark.parametrize("times", [1, 100])
def test_a_cell_has_one_hash_however_often_it_repeats(cells, times):
    array, seed = pa.array(cells * times), xxhash.xxh3_64_intdigest(b"v")
    expected = (xxhash.xxh3_128_digest(str(c).encode(), seed) if c else bytes(16) for c in cells)
    prints = holdout_hashes({"v": ReadColumn(array, array, None, None)})
    assert prints.tobytes() == b"".join(expected) * times


@pytest.mark.parametrize("memory", ["2kB", "1GB"])
@pytest.mark.parametrize(
    ("files", "columns", "distinct"),
    [
        ({"a.csv": "code\n007\n7\n7\n"}, {}, 2),
        ({"a.csv": "v\n" + "1.0\n1\n1.00\n" * 50, "b.csv": "v\nbeta\n"}, {}, 4),
        ({"a.csv": "v\n1.0\n1\n a\na\n"}, {"v": {"type": "text"}}, 4),
        ({"a.csv": "y\ncat\n cat \ndog\n"}, {"y": {"type": "label"}}, 2),
        ({"a.csv": "T,t\n1,2\n2,1\n1,2\n", "b.csv": "T\n5\n", "c.csv": "t\n5\n"}, {}, 4),
        ({"a.jsonl": LARGE + '{"a": [null]}'}, {}, 61),
        ({"a.csv": "id\n9007199254740993\n9007199254740992\n"}, {}, 2),
        ({"a.csv": 'x\n"[1, 2]"\n1 2\n', "b.jsonl": '{"x": [1, 2]}'}, {"x": {"type": "tensor"}}, 1),
        (
            {"a.jsonl": '{"j": {"a": 1, "b": 2}}\n{"j": {"b":2.0,"a":1}}\n{"j": {"a": 1}}'},
            {"j": {"type": "json"}},
            2,
        ),
    ],
)  # fmt: skip
def test_dedup_merges_rows_only_if_they_are_stored_alike(
    tmp_path, files, columns, distinct, memory
):
    root = shuffled(tmp_path, files, columns=columns, rows=DEDUP, runtime={"memory": memory})
    assert len(rows(root)) == distinct


def test_rows_come_back_when_a_new_file_makes_their_numbers_text(tmp_path):
    assert rows(shuffled(tmp_path, {"a.csv": "v\n1.0\n1\n"}, rows=DEDUP)) == [{"v": 1.0}]
    shuffled(tmp_path, {"b.csv": "v\nbeta\n"}, rows=DEDUP)
    assert column(tmp_path, "v", by="v") == ["1", "1.0", "beta"]
    (tmp_path / "raw" / "b.csv").unlink()
    assert rows(shuffled(tmp_path, rows=DEDUP)) == [{"v": 1.0}]


@pytest.mark.parametrize(
    "spellings",
    [
        ["{}", "{:05}", " {}.0"],
        ["Jos\xe9 {}", " Jose\u0301 {}\xa0"],
        ["2026-06-01 10:00:{:02}", "2026-06-01 10:00:{:02}.000"],
    ],
)
def test_by_errs_towards_one_group_even_in_text(tmp_path, spellings):
    lines = [f"{n},{spelling.format(n)}\n" for n in range(60) for spelling in spellings]
    params = {"columns": {"g": {"type": "text"}}, "rows": {"holdout": {"fraction": 0.5, "by": "g"}}}
    root = shuffled(tmp_path, {"a.csv": "".join(["id,g\n", *lines])}, **params)
    train, held = set(column(root, "id")), set(column(root, "id", "validation"))
    assert train and held and not train & held


def test_rows_without_a_group_are_dealt_one_by_one_and_counted(tmp_path):
    lines = (json.dumps({"id": n} | ({"who": "a"} if n > 299 else {})) for n in range(310))
    holdout = {"holdout": {"fraction": 0.1, "by": "who"}}
    root = shuffled(
        tmp_path, {"a.jsonl": "\n".join(lines)}, rows=holdout, runtime={"memory": "9kB"}
    )
    assert 15 < len([n for n in column(root, "id", "validation") if n < 300]) < 45
    (counts,) = (g.counts for g in catalog(root).splits["train"].generations)
    assert counts == {"rows have no 'who', and were given a split one by one": 300}
