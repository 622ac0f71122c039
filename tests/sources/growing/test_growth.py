import csv
import gzip
import io
import json
import random
import threading
from collections import Counter

import pytest

from shardmill.base.errors import Error
from shardmill.sources.growing import file_pieces, growth
from tests.shards.stored import rows, shuffled

TEXTS = ["plain", 'say "hi"', "two\nlines", "a,b;c", '"', "é漢\r\nx", 'ends\n"\n', "BZh91AY&SY"]
LINES = ["plain", "é漢", '{"a": 1}', "BZh91AY&SY", '"open', "\ufeffmarked"]


def delimited(cells, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerow(cells)
    return text.getvalue()


def as_csv(**dialect):
    return lambda n, pick: (delimited([n, text := pick(TEXTS)], **dialect), {"n": n, "text": text})


def as_json(shape):
    def record(n, pick):
        row = {"n": n, "text": pick(TEXTS)}
        return json.dumps(shape(row), ensure_ascii=False) + pick(["\n", "\r\n"]), row

    return record


def as_text(lines, end):
    def record(n, pick):
        text = "\n".join(f"{pick(LINES) if n else ''} {n}" for _ in range(lines))
        return text + end, {"text": text}

    return record


def with_stray_quote(n, pick):
    cell, text = pick([('5" disk', '5" disk'), ('"x\ny"', "x\ny")])
    return f"{n},{cell}\n", {"n": n, "text": text}


def with_decimal_comma(n, pick):
    cell, number = ("0,5", 0.5) if n == 0 else pick([("1,250", 1.25), ("7", 7.0)])
    return f"{n};{cell}\n", {"n": n, "x": number}


# The file's name, its options and encoding, what it starts with, and a record with its row.
KINDS = {
    "csv": ("a.csv", {}, "utf-8", "n,text\n", as_csv(lineterminator="\n")),
    "excel": ("a.csv", {}, "utf-8-sig", "sep=;\r\nn;text\r\n", as_csv(delimiter=";")),
    "utf-16": ("a.tsv", {"quote": '"'}, "utf-16", "n\ttext\r\n", as_csv(delimiter="\t")),
    "gb18030": ("a.csv", {"encoding": "gb18030"}, "gb18030", "n,text\r\n", as_csv()),
    "title": ("a.csv", {"skip_lines": 2}, "utf-8", '"An export\n\nn,text\r\n', as_csv()),
    "no names": ("a.csv", {"column_names": ["n", "text"], "delimiter": ","}, "utf-8", "", as_csv()),
    "stray quote": ("a.csv", {}, "utf-8", "n,text\n", with_stray_quote),
    "decimal comma": ("a.csv", {}, "utf-8", "n;x\n", with_decimal_comma),
    "jsonl": ("a.jsonl", {}, "utf-8", "", as_json(dict)),
    "marked jsonl": ("a.jsonl", {}, "utf-8-sig", "\n", as_json(dict)),
    "arrays": (
        "a.jsonl", {"header": True}, "utf-8", '["n", "text"]\n', as_json(lambda r: [*r.values()]),
    ),
    "lines": ("a.txt", {"skip_lines": 1}, "utf-8", "title\n", as_text(1, "\n")),
    "wide lines": ("a.txt", {}, "utf-16", "", as_text(1, "\r\n")),
    "paragraphs": ("a.txt", {"unit": "paragraph"}, "utf-8", "", as_text(3, "\n\n")),
}  # fmt: skip


def built(site, entry, **params):
    site.use(entry).look_again()
    return rows(shuffled(site.root, sources={"train": [entry]}, **params))


def counted(found):
    return Counter(tuple(sorted(row.items())) for row in found)


def table(start, stop, text="text"):
    return "".join(f"{n},{text} {n}\n" for n in range(start, stop))


def numbers(site, url="raw", **keys):
    return sorted(row["n"] for row in built(site, {"url": url, "grows": True, **keys}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_seen_at_any_byte_gives_each_whole_record_once(site, kind, seed=1):
    name, options, encoding, start, record = KINDS[kind]
    chance = random.Random(f"{kind} {seed}")
    records = [record(n, chance.choice) for n in range(24)]
    texts = [start + "".join(text for text, _ in records[: n + 1]) for n in range(len(records))]
    ends, content = [len(text.encode(encoding)) for text in texts], texts[-1].encode(encoding)
    entry = {"url": "raw", "grows": True, "options": options}
    for size in sorted([*chance.sample(range(ends[0]), 2), *chance.sample(range(ends[-1]), 14)]):
        changes = site.write({name: content[:size]}).use(entry).look_again()
        assert not changes.changed and not changes.removed
        if size >= ends[0]:
            reached = max(pin.end for pin in site.pins.values())
            assert reached == max(end for end in ends if end <= size)
    site.write({name: content})
    assert counted(built(site, entry)) == counted(row for _, row in records)


def test_an_append_is_a_piece_and_a_generation_of_its_own(site, caplog):
    site.write({"day=1/a.csv": "n,text\n" + table(0, 10_000)})
    numbers(site)
    before = site.pins["train/day=1/a.csv"]
    assert json.loads(site.lock_bytes)["format_version"] == 1

    site.write({"day=1/a.csv": "n,text\n" + table(0, 10_100) + '10100,"half\n'})
    foreseen, changes = site.look_again(dry_run=True), site.look_again()
    assert foreseen.added == changes.added == ["train/day=1/a.csv@10002"]
    assert changes.rewrite_bytes < 0.02 * before.size and site.pins["train/day=1/a.csv"] == before
    assert "waits for its end: raw/day=1/a.csv (12 B)" in caplog.text
    assert (
        site.download()["train/day=1/a.csv@10002"] == b"n,text\n" + table(10_000, 10_100).encode()
    )
    assert json.loads(site.lock_bytes)["format_version"] == 2
    found = built(site, {"url": "raw", "grows": True, "options": {"file_column": "file"}})
    assert Counter((row["day"], row["file"]) for row in found) == {(1, "day=1/a.csv"): 10_100}


@pytest.mark.parametrize(
    ("name", "first", "good", "bad", "line"),
    [
        ("a.csv", 'a,b\n1,"x\ny"\n', "2,z\n", "3\n", 5),
        ("a.jsonl", '{"a": 1}\n\n', '{"a": 2}\n', "{\n", 4),
        ("a.txt", "one\r\ntwo\r\n", "three\r\n", "\udcff\r\n", 4),
    ],
)
def test_a_bad_record_is_named_by_its_line_in_the_file(site, name, first, good, bad, line):
    entry = {"url": "raw", "grows": True}
    built(site.write({name: first}), entry)
    site.write({name: (first + good + bad).encode(errors="surrogateescape")})
    with pytest.raises(Error, match=f"{name}, line {line}:"):
        built(site, entry)


@pytest.mark.parametrize(
    ("after", "kept"),
    [
        (table(0, 300).replace("text 7\n", "TEXT 7\n") + table(300, 310), 0),
        (table(0, 300).replace("text 250\n", "TEXT 250\n") + table(300, 310), 2),
        (table(0, 150), 1),
        (table(0, 200), 2),
        (table(1000, 1400), 0),
    ],
    ids=["edited early", "edited late", "cut", "cut between pieces", "rotated"],
)
def test_what_is_not_an_append_is_read_again(site, caplog, after, kept):
    for stop in (100, 200, 300):
        site.write({"a.csv": "n,text\n" + table(0, stop)}).use({"url": "raw", "grows": True})
        site.look_again()
    before = set(site.pins.values())
    found = built(site.write({"a.csv": "n,text\n" + after}), {"url": "raw", "grows": True})
    assert sorted(f"{row['n']},{row['text']}" for row in found) == sorted(after.splitlines())
    assert len(before & set(site.pins.values())) == kept
    assert f"read again from line {[1, 102, 202][kept]}." in caplog.text


def test_the_key_is_suggested_and_can_be_set_and_removed(site):
    site.write({"a.csv": "n,text\n" + table(0, 5), "b.csv": "n,text\n" + table(5, 9)}).download()
    site.write({"a.csv": "n,text\n" + table(0, 5) + "9,x\n", "b.csv": "n,text\n" + table(10, 15)})
    changes = site.look_again(dry_run=True)
    assert changes.only_grew == ["train/a.csv"] and "`grows: true`" in changes.describe()
    changes = site.use({"url": "raw", "grows": True}).look_again()
    assert (changes.added, changes.changed) == (["train/a.csv@7"], ["train/b.csv"])
    assert numbers(site) == [0, 1, 2, 3, 4, *range(9, 15)]
    assert site.use("raw").look_again().removed == ["train/a.csv@7"]


def test_other_options_cut_the_file_anew(site):
    entry = {"url": "raw", "grows": True}
    for text in ("a\nb\n", "a\nb\nc\n\nd\n\n"):
        built(site.write({"a.txt": text}), entry)
    found = built(site, {**entry, "options": {"unit": "paragraph"}})
    assert sorted(row["text"] for row in found) == ["a\nb\nc", "d"]


def test_a_log_can_be_pinned_while_it_is_written(site):
    path, done = site.write({"a.csv": "n,text\n0,x\n"}).root / "raw/a.csv", threading.Event()

    def write():
        with path.open("ab", buffering=0) as log:
            for n in range(1, 10**6):
                for part in (f'{n},"a\n', 'b"\n'):
                    if log.write(part.encode()) and done.wait(0.0002):
                        return

    (writer := threading.Thread(target=write)).start()
    try:
        for _ in range(3):
            found = numbers(site)
            assert found == list(range(len(found)))
    finally:
        done.set()
        writer.join()
    assert len(site.pins) > 2


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({"a.parquet": {"n": [1]}}, {}, "by its name a.parquet is not"),
        ({"a.csv.gz": gzip.compress(b"n\n1\n")}, {}, "is for uncompressed"),
        ({"a.txt": b"one\n"}, {"options": {"unit": "file"}}, "`unit: file` makes one row"),
        ({"a.csv": gzip.compress(b"n\n1\n")}, {}, "is not the plain csv"),
        ({"a.jsonl": '[{"n": 1},\n{"n": 2}]\n'}, {}, "is not the plain jsonl"),
        ({"a.csv": "n\n1\n"}, {"checksum": "md5:" + "0" * 32}, "a checksum covers whole"),
        ({"metadata.csv": "file_name\na.png\n", "a.png": b"x"}, {}, "only together with other"),
    ],
)
def test_what_cannot_grow_is_refused(site, files, keys, message):
    with pytest.raises(Error, match=message):
        numbers(site.write(files), **keys)


def test_packed_logs_beside_the_growing_one_are_pinned_whole(site):
    site.write({"a.csv": "n,text\n2,x\n3,", "a.1.csv.gz": gzip.compress(b"n,text\n1,x")})
    assert numbers(site) == [1, 2]


@pytest.fixture
def small_edges(monkeypatch):
    """Makes a file of some 100 kB a large one."""
    monkeypatch.setattr(growth, "_SMALL_BYTES", 10_000)
    for module in (growth, file_pieces):
        monkeypatch.setattr(module, "EDGE_BYTES", 1000)


@pytest.mark.parametrize(
    "behaviour",
    [{}, {"etag": False}, {"longest_range": 100_000}, {"ranges": False}, {"encoding": "gzip"}],
    ids=str,
)
def test_a_remote_file_is_followed_and_its_pieces_can_be_fetched_again(site, server, behaviour):
    def serve(stop, rest=""):
        server.requests.clear()
        return server.put("a.csv", "n,text\n" + table(0, stop, "x" * 200) + rest, **behaviour)

    url = serve(10_000, '10000,"half\n')
    assert numbers(site, url) == list(range(10_000))
    serve(10_100)
    site.lose(".shardmill")  # as in a clone
    foreseen = site.look_again(dry_run=True)
    assert not server.sent
    assert site.look_again().added == ["train/a.csv@10002"]
    if behaviour.keys() <= {"etag", "longest_range"}:
        assert foreseen.added == ["train/a.csv@10002"] and server.sent < 400_000
    lock, pinned = site.lock_bytes, site.download()
    assert not site.look_again(force=True).moved and site.lock_bytes == lock

    serve(10_200)
    site.lose(".shardmill", "data")
    assert site.download() == pinned and not site.litter()
    assert numbers(site, url) == list(range(10_200))
    with pytest.raises(Error, match="Run `shardmill refresh`"):
        site.use({"url": url, "grows": True, "options": {"quote": "none"}}).download()


@pytest.mark.parametrize("change", ["head", "tail", "shifted", "same size", "cut", "middle"])
def test_how_far_a_large_remote_file_is_checked(site, server, small_edges, change):
    before, more = "n,text\n" + table(0, 3000), table(3000, 3030)
    after = {
        "head": before.replace("text 7\n", "TEXT 7\n") + more,
        "tail": before.replace("text 2990\n", "TEXT 2990\n") + more,
        "shifted": before.replace("1500,text 1500\n", "") + more,
        "same size": before.replace("text 1500\n", "TEXT 1500\n"),
        "cut": "n,text\n" + table(0, 2000),
        "middle": before.replace("text 1500\n", "TEXT 1500\n") + more,
    }[change]
    site.use({"url": server.put("a.csv", before), "grows": True}).download()
    server.put("a.csv", after)
    site.look_again(force=change == "middle")  # which nothing less than a whole download shows
    assert site.download() == {"train/a.csv": after.encode()}


def test_an_object_that_was_replaced_by_a_longer_one(site, s3, small_edges):
    client, bucket = s3
    for stop in (3000, 3030, 3060):
        client.put_object(Bucket=bucket, Key="logs/a.csv", Body="n,text\n" + table(0, stop))
        changes = site.use({"url": f"s3://{bucket}/logs", "grows": True}).look_again()
    assert changes.download_bytes == len(table(3030, 3060))
    site.lose(".shardmill")
    assert numbers(site, f"s3://{bucket}/logs") == list(range(3060))
    assert site.look_again().download_bytes == 0
