"""Documents of real text, from Debian's dictionary and its fortunes in four languages.

    sample(300)                       # a quick mixture of all kinds
    fortunes("zh")                    # Chinese alone, which has no spaces
    islice(dictionary(), 1000)        # longer English documents, read as they are asked for

No document comes twice. Where a package is absent, a test that asks for its text is skipped.
"""

import gzip
import random
import re
from functools import cache
from itertools import islice
from pathlib import Path
from unittest import SkipTest

_DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
_FORTUNES = Path("/usr/share/games/fortunes")
_CHINESE = ("chinese", "song100", "tang300")
# The package of each language, and one file that only it installs.
_PACKAGES = {
    "en": ("fortunes", "cookie"),
    "de": ("fortunes-de", "de/zitate"),
    "ru": ("fortunes-ru", "ru/life"),
    "zh": ("fortunes-zh", "chinese"),
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

LANGUAGES = tuple(_PACKAGES)


def dictionary(characters=2000):
    """Yield the 40 MB of dict-gcide, as runs of whole entries with at least so many characters."""
    _require(_DICTIONARY, "dict-gcide")
    with gzip.open(_DICTIONARY, "rt", encoding="utf-8", errors="replace") as file:
        lines, length = [], 0
        for line in file:
            starts_entry = not line[0].isspace()
            if starts_entry and length >= characters:
                yield "".join(lines).rstrip()
                lines, length = [], 0
            lines.append(line)
            length += len(line)
        yield "".join(lines).rstrip()


@cache
def fortunes(language):
    """List the fortunes of one of LANGUAGES: 2 to 4 MB of texts, most of them a few lines long."""
    package, own_file = _PACKAGES[language]
    _require(_FORTUNES / own_file, package)
    texts = []
    for path in _fortune_files(language):
        content = _COLOUR.sub("", path.read_text("utf-8", errors="replace"))
        texts.extend(text.strip() for text in content.split("\n%\n"))
    return tuple(dict.fromkeys(filter(None, texts)))


def sample(count, seed=0):
    """Draw documents in equal parts from the dictionary and from each language, and mix them."""
    draw, each = random.Random(seed), count // (len(LANGUAGES) + 1)
    texts = [text for language in LANGUAGES for text in draw.sample(fortunes(language), each)]
    texts.extend(islice(dictionary(), count - len(texts)))
    draw.shuffle(texts)
    return texts


def _fortune_files(language):
    if language == "zh":
        return [_FORTUNES / name for name in _CHINESE]
    folder = _FORTUNES if language == "en" else _FORTUNES / language
    # Beside each file lie an index and a link.
    paths = (path for path in folder.iterdir() if path.suffix not in (".dat", ".u8"))
    return sorted(path for path in paths if path.is_file() and path.name not in _CHINESE)


def _require(path, package):
    if not path.is_file():
        raise SkipTest(f"needs Debian's {package}")
