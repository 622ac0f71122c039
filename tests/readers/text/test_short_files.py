import random

from shardmill.readers.text import plain_text
from tests.readers.reading import read_all

PARTS = [b"a", b"b c", b"\n", b"\n", b"\r\n", b" ", b"\t", b"\x0b", b"\x0c", "é\u2028".encode()]
RARE = [b"\r", b"\xff", b"\xef\xbb\xbf"]


def test_a_short_file_gives_what_the_reader_of_long_ones_would(tmp_path, monkeypatch):
    rng = random.Random(0)
    for _ in range(150):
        parts = rng.choices(PARTS, k=rng.randrange(12))
        parts.insert(rng.choice([0, len(parts)]), rng.choice(RARE + [b""] * 6))
        files = {"class/a.txt": b"".join(parts)}
        options = {
            "unit": rng.choice(["line", "paragraph", "file"]),
            "skip_lines": rng.randrange(2),
        }
        short = read_all(tmp_path, files, **options)
        with monkeypatch.context() as patch:
            patch.setattr(plain_text, "_SHORT_BYTES", 0)
            long = read_all(tmp_path, files, **options)
        assert (short.rows, short.places, short.bad) == (long.rows, long.places, long.bad), files
