"""Refusing a misspelt column under `rows` before any function has run.

Only running a `map` shows which columns it makes. So a name is refused here only if nothing before
its step spells it, and it is one slip from a name that something does. The steps refuse the rest.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from shardmill.base.errors import Error
from shardmill.params.row_keys import Rows
from shardmill.readers.column_names import fold
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.step import Step

_CHECKED_ROWS = 1000  # one JSON row may lack a column that its file has
_LEAST_LETTERS = 3  # shorter names are nearly all one slip apart


def refuse_misspelt_columns(
    rows: Rows,
    steps: Sequence[Step],
    declared: Collection[str],
    split: str,
    source: str,
    items: Iterable[Chunk | BadRecord],
) -> None:
    """Check the columns that `rows` names against the first `items` of one of a split's sources."""
    unknown = [
        (key, name, made)
        for key, name, made in _named_columns(rows, steps, split)
        if fold(name) not in map(fold, [*declared, *made])
    ]
    present = _first_columns(items, {fold(name) for _, name, _ in unknown}) if unknown else []
    for key, name, made in unknown:
        if not present or fold(name) in map(fold, present):
            continue
        for other in [*present, *declared, *made]:
            if _is_one_slip(name.casefold(), other.casefold()):
                raise Error(
                    f"{key}: {split}/{source} has no column {name!r}. Did you mean {other!r}? If "
                    "a step makes it, or only some rows have it, declare it under `columns`."
                )


def _named_columns(
    rows: Rows, steps: Sequence[Step], split: str
) -> Iterator[tuple[str, str, list[str]]]:
    """Each key that names a column, that column, and the names that earlier steps may add."""
    made: list[str] = []
    for step in steps:
        if rows.steps or step.key != "where":  # 0.2.0 let `rows.where` name any column of a map
            yield from ((key, name, made) for key, name in step.columns_read())
        if (added := step.columns_added()) is None:
            return
        made = [*made, *added]
    if split == "train" and rows.key:
        yield "rows.key", rows.key, made
    if split == "train" and rows.steps and rows.holdout and rows.holdout.by:
        yield "rows.holdout.by", rows.holdout.by, made


def _first_columns(items: Iterable[Chunk | BadRecord], sought: set[str]) -> list[str]:
    """The columns of a source's first rows, which are read only until all `sought` have shown."""
    names, rows = dict[str, None](), 0
    with suppress(Error):  # the build meets it again, and says where
        for item in items:
            if isinstance(item, Chunk):
                names |= dict.fromkeys(item.rows.schema.names)
            rows += len(item.rows) if isinstance(item, Chunk) else 1
            if rows >= _CHECKED_ROWS or sought <= set(map(fold, names)):
                break
    return list(names)


def _is_one_slip(first: str, second: str) -> bool:
    """Whether one added, lost or changed character, or one swap, makes one name the other."""
    if max(len(first), len(second)) < _LEAST_LETTERS:
        return False
    while first and first[:1] == second[:1]:
        first, second = first[1:], second[1:]
    if first[:1].isdigit() or second[:1].isdigit():  # a loop may make score1 beside score
        return False
    is_swap = first[:2] == second[:2][::-1] and first[2:] == second[2:]
    return is_swap or first[1:] in (second, second[1:]) or first == second[1:]
