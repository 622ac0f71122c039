"""The column that `rows.key` names. Each source of train has it, and other splits need not."""

from collections.abc import Collection

from shardmill.base.errors import Error, suggest
from shardmill.columns.findings import Findings
from shardmill.formats.manifest import Column
from shardmill.readers.column_names import fold

# Some JSON rows may lack the key. A source that has gone this far without it is read no further.
ROWS_WITHOUT_KEY = 1000


def require_key(key: str, source: str, folded_names: Collection[str], findings: Findings) -> None:
    """Refuse a source whose columns do not include the key."""
    if fold(key) not in folded_names:
        names = [name for name in findings.columns if fold(name) in folded_names]
        raise Error(f"rows.key: {source} has no column {key!r}. {suggest(key, names)}")


def stored_key(key: str | None, findings: Findings, columns: dict[str, Column]) -> str | None:
    """The key as the revision spells it, once every source is known to have it."""
    if key is None:
        return None
    for names, source in findings.headers.items():
        if source.startswith("train/"):  # one that is reused was not read with this key
            require_key(key, source, names.split(" "), findings)
    alike = [key] if key in columns else [name for name in columns if fold(name) == fold(key)]
    if not alike:
        raise Error(f"rows.key: no column {key!r} is stored. {suggest(key, columns)}")
    if columns[alike[0]].type == "sequence":
        raise Error(f"rows.key: {key!r} is a sequence. Name a column with one value in a row.")
    return alike[0]
