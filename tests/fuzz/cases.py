"""What the fuzzers share. A case takes a seeded generator and a folder, and raises if it fails."""

from dataclasses import dataclass, field, replace

from shardmill import Error
from shardmill.params.options import Options
from shardmill.readers.bookmark import Bookmark, Excerpt
from shardmill.readers.dispatch import read
from shardmill.readers.reading import BadRecord, Reading, Source

EXTREMES = [b"\0", b"\x01", b"\x80", b"\xff", b"\0" * 4, b"\xff\xff\xff\x7f", b"\xff" * 8]


def damage(content, rng, pieces=EXTREMES, may_shift=True):
    """A few cuts, repeats, insertions of `pieces` and changed bits."""
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at, piece = rng.randrange(len(content) + 1), rng.choice(pieces)
        match rng.randrange(0 if may_shift else 8, 14):
            case 0:
                del content[at:]
            case 1 | 2:
                del content[at : at + rng.randint(1, 8)]
            case 3:
                content[at:at] = content[rng.randrange(at + 1) :][: rng.randrange(60)]
            case 4 | 5 | 6 | 7:
                content[at:at] = piece
            case 8 | 9 | 10:
                content[at : at + len(piece)] = piece
            case _ if at < len(content):
                content[at] ^= 1 << rng.randrange(8)
    return bytes(content)


@dataclass
class Read:
    """Each row and each bad record, with the number of its line or row."""

    rows: list = field(default_factory=list)
    bad: list = field(default_factory=list)

    @property
    def values(self):
        return [row for _, row in self.rows]


def read_file(path, format, chunk=1 << 20, stops=None, **options):
    """None if it is refused by name. With `stops`, it is read in parts, as workers would."""
    source = Source(path.name, (path.name,), format, Options(**options))
    whole, mark = Reading(source, {path.name: path}, {}, chunk, path.parent / "scratch"), Bookmark()
    parts = (
        [replace(whole, excerpt=Excerpt(mark, stop)) for stop in [*stops, None]] if stops else []
    )
    result = Read()
    try:
        for record in (record for part in parts or [whole] for record in read(part)):
            if isinstance(record, BadRecord):
                result.bad.append(_number_in(record.place))
                continue
            record.rows.validate(full=True)
            numbers = (_number_in(record.place(row)) for row in range(record.rows.num_rows))
            result.rows += zip(numbers, map(comparable, record.rows.to_pylist()), strict=True)
    except Error as error:
        assert path.name in str(error), error
        return None
    return Read(result.rows, sorted(result.bad))


def _number_in(place):
    return int(place.rpartition(" ")[2])


def comparable(value):
    """Without absent fields, with NaN equal to itself, and with True unequal to 1."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(comparable, value))
    return (str(value),) if isinstance(value, bool) or value != value else value


def verdict(result):
    return "refused" if result is None else "bad records" if result.bad else "read"
