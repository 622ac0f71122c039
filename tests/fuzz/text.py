"""The CSV and JSON cutters, beside Python's own readers. Where a file is cut must not matter."""

import csv
import io
import json
import re
import tempfile
from contextlib import suppress
from unittest.mock import patch

import pytest

from shardmill import Error
from shardmill.params.options import Options
from shardmill.readers.json import json_stream
from shardmill.readers.reading import Source
from shardmill.readers.text import delimited
from shardmill.readers.text.record_ends import RecordEnds
from tests.building import build
from tests.fuzz.cases import comparable, damage, read_file, verdict

_LETTERS = [*"abc xyz019", *"\",;\t|\n\r\\[]{}:'", "\r\n", "é", "😀", "\ufeff", "\u2028"]
_CSV_MARKS = [
    *(bytes([c]) for c in b'"",;\t|\n\r \\\0\xff'),
    b'""',
    b"\r\n",
    b'"\n',
    b"\xef\xbb\xbf",
]
_JSON_MARKS = [
    *(bytes([c]) for c in b'""[]{},:\\\n\r \0\xff-.e'),
    *(b"null", b"true", b"NaN", b"1e999", b"9" * 20, b"\\ud800", b"\\u0000", b"[" * 40, b"}{"),
]


def _text(rng):
    return "".join(rng.choices(_LETTERS[: rng.choice([10, None])], k=rng.randrange(9)))


def _in_any_cuts(path, format, rng, **options):
    whole = read_file(path, format, **options)
    chunk = rng.choice([16, 100, 1000])
    assert read_file(path, format, chunk, **options) == whole, f"differs in chunks of {chunk}"
    if format != "json" and whole:
        stops = sorted(rng.choices(range(40, path.stat().st_size + 41), k=3))
        # A part that is refused is read again with the rest of the file.
        assert read_file(path, format, chunk, stops, **options) in (whole, None), f"cut at {stops}"
    return whole


def _table(rng):
    names = [f"name{n}" for n in range(rng.randint(2, 4))]
    rows = [[f"r{_text(rng)}", *(_text(rng) for _ in names[1:])] for _ in range(rng.randrange(60))]
    delimiter, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])

    def line(cells):
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(cells)
        return out.getvalue().removesuffix("\r\n") + end

    body = "".join(map(line, rows)).removesuffix(rng.choice([end, ""]))
    return names, rows, delimiter, delimiter.join(names) + end, body


def csv_records(rng, folder):
    """With the dialect given, every line is in a right row or in a record that is indeed bad."""
    names, _, delimiter, header, body = _table(rng)
    content = header.encode() + damage(body.encode(), rng, _CSV_MARKS)
    (path := folder / "a.csv").write_bytes(content)
    options = {"delimiter": delimiter, "quote": '"', "header": True, "skip_lines": 0}
    with patch.object(delimited, "_HEAD_BYTES", 64):  # which is never cut
        result = _in_any_cuts(path, "csv", rng, line_end="any", **options)
    if result is None:
        return "refused"

    lines = [line.decode(errors="surrogateescape") for line in content.splitlines(keepends=True)]
    rows, bad, at = dict(result.rows), set(result.bad), 1
    while at < len(lines):
        reader, cells = csv.reader(lines[at:], delimiter=delimiter, strict=True), None
        with suppress(csv.Error):
            cells = next(reader)
        after = at + (1 if cells is None else reader.line_num)
        record = "".join(lines[at:after])
        is_good = cells and len(cells) == len(names) and not re.search("[\udc80-\udcff]", record)
        if not record.strip(f" \t\r\n{delimiter}"):
            pass
        elif is_good and record.lstrip("\ufeff").rstrip("\r\n") != header.rstrip():
            assert rows.pop(at + 1, None) == dict(zip(names, cells, strict=True)), f"line {at + 1}"
        else:
            bad.remove(at + 1)
            if '\\"' in "".join(
                lines[at : after + 8]
            ):  # it may be taken to end where Spark's would
                after = min([*rows, *bad], default=len(lines) + 1) - 1
        at = after
    assert not rows and not bad
    return verdict(result)


def csv_dialects(rng, folder):
    """With nothing given, a sound file gives its rows or is refused."""
    names, rows, _, header, body = _table(rng)
    content = (header + body).encode(
        rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
    )
    is_sound = rng.random() < 0.5
    (path := folder / "a.csv").write_bytes(
        content if is_sound else damage(content, rng, _CSV_MARKS)
    )
    result = _in_any_cuts(path, "csv", rng)
    if is_sound and result and not result.bad:
        assert result.values == [dict(zip(names, row, strict=True)) for row in rows]
    return verdict(result)


def csv_appends(rng, folder):
    _, _, delimiter, header, body = _table(rng)
    content = header.encode() + rng.choice([body.encode(), damage(body.encode(), rng, _CSV_MARKS)])
    options = {"delimiter": delimiter, "quote": '"', "header": True, "skip_lines": 0}
    return _in_two_pieces(folder / "a.csv", "csv", content, rng, **options)


def _in_two_pieces(path, format, content, rng, **options):
    """Wherever a growing file once ended, its two pieces give the rows that it gives whole."""
    source = Source(path.name, (path.name,), format, Options(**options))

    def cutter(size):
        return RecordEnds(source, {}, lambda offset, count: content[:size][offset:][:count], size)

    def read(piece):
        path.write_bytes(piece)
        return read_file(path, format, **options)

    try:
        middle, _ = cutter(size := rng.randint(0, len(content))).records(0, size)
        end, _ = (later := cutter(len(content))).records(middle, len(content))
        lead, lead_lines = later.lead(middle, end)
    except Error:
        return "refused"
    pieces = content[:end], content[:middle], content[:lead] + content[middle:end]
    whole, first, second = map(read, pieces)
    if whole and first and second and not first.bad + second.bad:
        new = [row for line, row in second.rows if line > lead_lines]
        if whole.bad and format == "jsonl":  # each piece agrees with itself, but not with the other
            files = {"a.jsonl": pieces[1], "b.jsonl": pieces[2]}
            with tempfile.TemporaryDirectory() as folder, pytest.raises(Error, match="^Column"):
                build(folder, files)
        else:
            assert (first.values + new, []) == (whole.values, whole.bad), f"cut at {middle}"
    return verdict(whole)


def _loads(text):
    return json.loads(text, parse_constant=lambda name: None if name == "NaN" else float(name))


def _maker(rng, depth=0):
    """A function that makes values of one type."""
    kind = rng.randrange(4 if depth > 2 else 6) if depth else 5
    if kind == 4:
        item = _maker(rng, depth + 1)
        return lambda: [item() for _ in range(rng.randrange(4))]
    if kind == 5:
        fields = {f"k{_text(rng)}{n}": _maker(rng, depth + 1) for n in range(rng.randint(1, 3))}
        return lambda: {k: make() if rng.random() < 0.9 else None for k, make in fields.items()}
    return [
        lambda: rng.choice([_text(rng), "2024-01-02"]),
        lambda: rng.randrange(-(2 ** (bits := rng.choice([4, 63]))), 2**bits),
        lambda: rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30),
        lambda: rng.random() < 0.5,
    ][kind]


def _records(rng):
    make = _maker(rng)
    return [make() for _ in range(rng.randint(1, 50))]


def _json_lines(rng):
    records, end = _records(rng), rng.choice(["\n", "\r\n", "\n\n"])
    return "".join(json.dumps(r, ensure_ascii=rng.random() < 0.5) + end for r in records).encode()


def json_appends(rng, folder):
    content = _json_lines(rng)
    content = rng.choice([content, damage(content, rng, _JSON_MARKS)])
    return _in_two_pieces(folder / "a.jsonl", "jsonl", content, rng, encoding="utf-8")


def json_lines(rng, folder):
    content, is_sound = _json_lines(rng), rng.random() < 0.1
    content = content if is_sound else damage(content, rng, _JSON_MARKS)
    (path := folder / "a.jsonl").write_bytes(content)
    result = _in_any_cuts(path, "jsonl", rng, encoding="utf-8")
    assert not is_sound or verdict(result) == "read"
    if result:
        lines = {n: line for n, line in enumerate(content.splitlines(), 1) if line.strip(b" \t")}
        assert sorted([*dict(result.rows), *result.bad]) == list(lines)
        for number, row in result.rows:
            assert row == comparable(_loads(lines[number].decode())), f"line {number}"
    return verdict(result)


def json_arrays(rng, folder):
    records, key = _records(rng), rng.choice([None, "data"])
    document = {"before": _records(rng)[0], key: records, "after": _text(rng)} if key else records
    text = json.dumps(document, indent=rng.choice([None, 1, 20]), ensure_ascii=rng.random() < 0.5)
    is_sound = rng.random() < 0.1
    content = text.encode() if is_sound else damage(text.encode(), rng, _JSON_MARKS)
    (path := folder / "a.json").write_bytes(content)
    with patch.multiple(json_stream, _SCAN_BYTES=rng.randint(50, 500), _FIRST_SCAN_BYTES=16):
        result = _in_any_cuts(path, "json", rng, encoding="utf-8", field=key)
    assert not is_sound or verdict(result) == "read"
    if not result or content.lstrip()[:1] != text[:1].encode():
        return verdict(result)
    try:
        items = _loads(re.sub(r",\s*\]\s*$", "]", content.decode()))
    except (ValueError, RecursionError):
        assert result.bad or key, "broken JSON was read"  # what lies beside the key is not parsed
        return verdict(result)
    items = comparable(items[key] if key else items)
    assert len(result.rows) + len(result.bad) == len(items)
    remaining = iter(items)
    assert all(row in remaining for row in result.values)
    return verdict(result)
