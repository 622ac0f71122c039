"""Column names that differ only in case or spacing are one column."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache


@lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    """Returns a name's form for comparing, without case, spaces, `_` or `-`."""
    return re.sub(r"[\s_-]+", "", name).casefold() or name


def twins(names: Iterable[str]) -> set[str]:
    """Returns the folded names that occur twice, as with `X` and `x`. These columns stay apart."""
    return {key for key, count in Counter(map(fold, names)).items() if count > 1}


def match_declared(names: list[str], declared: Collection[str]) -> list[str]:
    """Returns a file's column names, spelt as they are declared."""
    ambiguous = twins(names) | twins(declared)
    spelling = {fold(name): name for name in declared if fold(name) not in ambiguous}
    return [spelling.get(fold(name), name) for name in names]
