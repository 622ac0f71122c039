import json
import textwrap

import pyarrow as pa
import pytest

from shardmill.base.errors import Error
from shardmill.readers.reading import SHAPE


def generate(site, body, **keys):
    code = "import itertools, sqlite3, numpy as np, pyarrow as pa\ndef rows(**args):\n"
    (site.root / "mine.py").write_text(code + textwrap.indent(textwrap.dedent(body), "    "))
    return site.use({"generator": "mine:rows", **keys})


def tables(site):
    return [pa.ipc.open_file(content).read_all() for _, content in sorted(site.download().items())]


def test_a_query_is_pinned_until_a_refresh(site):
    import sqlite3

    database = sqlite3.connect(site.root / "shop.db", isolation_level=None)
    database.executescript("create table orders (id); insert into orders values (1), (2)")
    body = """
    for (id,) in sqlite3.connect("shop.db").execute(f"select id from {args['table']}"):
        yield {"id": id}
    """
    generate(site, body, args={"table": "orders"})
    assert tables(site)[0].to_pydict() == {"id": [1, 2]}
    assert not site.look_again().changed
    database.execute("insert into orders values (3)")
    assert site.look_again(dry_run=True).added == ["train/rows-00001.arrow"]
    assert tables(site)[0].num_rows == 2
    assert site.look_again().added == ["train/rows-00001.arrow"]
    assert [table.num_rows for table in tables(site)] == [2, 1]
    assert not list(site.root.rglob("__pycache__")) and not site.litter()


@pytest.mark.parametrize(
    "output",
    [
        "yield from rows",
        "yield pa.Table.from_pylist(rows)",
        "yield from pa.Table.from_pylist(rows).to_batches(1000)",
        "yield pa.table({'n': np.array([row['n'] for row in rows], 'int32')})",
    ],
)
def test_only_files_whose_rows_changed_are_stored_again(site, output):
    def run(count, edited=-1):
        row = (
            f"{{'n': -n if n == {edited} else n, 's': 'x' * (n % 5) or None, 'l': [n % 2 > 0] * 3}}"
        )
        return generate(site, f"rows = [{row} for n in range({count})]\n{output}").look_again()

    run(4501)
    for number, count in enumerate([4547, 4548, 9001], 1):
        changes = run(count)
        assert (changes.added, changes.changed) == ([f"train/rows-{number:05}.arrow"], [])
    assert run(9001, edited=4510).changed == ["train/rows-00001.arrow"]
    site.lose(".shardmill")
    numbers = [abs(n) for table in tables(site) for n in table["n"].to_pylist()]
    assert numbers == list(range(9001))
    assert run(4501).removed == [f"train/rows-{number:05}.arrow" for number in (1, 2, 3)]


def test_lost_output_is_made_again_only_if_it_is_the_same(site):
    first = generate(site, "yield {'a': 1}").download()
    site.lose("data", ".shardmill")
    assert site.download() == first
    site.lose("data", ".shardmill")
    with pytest.raises(Error, match="no longer gives the rows that were pinned"):
        generate(site, "yield {'a': 2}").download()


def test_values_keep_their_meaning_even_from_a_reused_buffer(site):
    body = """
    image = np.zeros((2, 3), np.uint8)
    for n in range(2):
        image[:] = n
        yield {"image": image, "ids": np.arange(n + 1, dtype="int16"), "id": 2**64 - 1, "s": "007"}
    yield pa.table({"other": pa.array(["x"]).dictionary_encode()})
    """
    first, second = tables(generate(site, body, rows=3))
    assert first.to_pydict() == {
        "image": [[0] * 6, [1] * 6],
        "ids": [[0], [0, 1]],
        "id": [2**64 - 1] * 2,
        "s": ["007"] * 2,
    }
    assert json.loads(first.field("image").metadata[SHAPE]) == [2, 3]
    assert first.field("ids").type.value_type == pa.int16()
    assert second.to_pydict() == {"other": ["x"]}


def test_a_column_that_appears_late_is_kept(site):
    body = "yield from ({'a': n} | ({'b': 'x'} if n > 4999 else {}) for n in range(9000))"
    whole = pa.concat_tables(tables(generate(site, body)), promote_options="default")
    assert whole["a"].to_pylist() == list(range(9000))
    assert whole["b"].null_count == 5000


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        ("yield from ({'n': n} for n in itertools.count())", {"rows": 5}, "more than its 5"),
        ("yield {'n': 1}", {"rows": 5}, "yielded 1 of its 5 declared rows"),
        ("yield {'n': 1}\nyield 1 / 0", {}, r"ZeroDivisionError.*mine.py, line 4"),
        ("raise OSError('postgres://me:hunter2@db/x')", {}, r"OSError: postgres://[^h]*db/x"),
        ("yield (1, 2)", {}, "yielded a tuple as row 1"),
        ("yield {'n': 1}\nyield {'n': 'x'}", {}, "values for 'n' that fit no one type"),
        ("return", {}, "NoneType' object is not iterable"),
        ("yield from ()", {}, "has no files"),
        ("yield", {"generator": "mine:row"}, "does not exist. Did you mean 'rows'"),
        ("yield", {"generator": "theirs:rows"}, "cannot be imported: ModuleNotFoundError"),
    ],
)
def test_a_faulty_generator_is_explained_and_pins_nothing(site, body, keys, message):
    with pytest.raises(Error, match=message):
        generate(site, body, **keys).download()
    assert not (site.root / "sources.lock").exists() and not site.litter()
