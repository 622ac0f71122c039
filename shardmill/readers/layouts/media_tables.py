"""Which table names which images, recordings or other files."""

import posixpath
import re
from collections.abc import Sequence

from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import warn
from shardmill.params.options import Format, Options
from shardmill.readers.archives.archives import first_names
from shardmill.readers.layouts.file_set import FileSet, matching
from shardmill.readers.layouts.kinds import ARCHIVES, MEDIA, TABLES, kind_by_name, kind_of_row
from shardmill.readers.reading import Source

_METADATA = re.compile(
    r"(^|/)metadata\.(csv|tsv|jsonl|parquet)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE
)
_CLASS_LIST = re.compile(r"(^|/)(classes|categories|(class|label)[-_]?names)\.txt$", re.IGNORECASE)
_ARCHIVES_LOOKED_INTO = 8


def without_class_lists(files: FileSet, names: list[str]) -> list[str]:
    """Passes over a list such as classes.txt, where the folders of media give the classes."""
    if files.format or files.is_plain or files.options.table:
        return names
    texts = (name for name in names if name.endswith(".txt"))
    if not (lists := list(filter(_CLASS_LIST.search, texts))):
        return names
    if len({posixpath.dirname(name) for name in names if kind_by_name(name) in MEDIA}) < 2:
        return names
    warn(
        "class lists",
        f"{files.place(lists[0])} is passed over, as the folders name the classes. To number them "
        "in its order, declare the label's `classes`.",
    )
    return [name for name in names if name not in lists]


def tables_among(names: Sequence[str], options: Options) -> list[str]:
    """Returns the tables that may name media: options.table, or else each `metadata` file."""
    if options.table:
        return matching(names, [options.table])
    return list(filter(_METADATA.search, names))


def media_among(names: Sequence[str], format: Format | None, options: Options) -> list[str]:
    """Returns the files that a table may name. With `format: bytes`, that is all but the tables."""
    tables = set(tables_among(names, options))
    return [name for name in names if kind_of_row(name, format) and name not in tables]


def media_by_table(tables: Sequence[str], media: Sequence[str]) -> dict[str, list[str]]:
    """Returns the media that each table may name.

    One table may name any file. Of several, each names those in and below its own folder.
    """
    if len(tables) == 1:
        return {tables[0]: list(media)}
    by_folder: dict[str, str] = {}
    for table in tables:
        if (other := by_folder.setdefault(posixpath.dirname(table), table)) != table:
            raise Error(
                f"{other} and {table} could both name the files beside them. Choose one with "
                "options.table; to read both, give each an entry of its own."
            )
    found: dict[str, list[str]] = {table: [] for table in tables}
    for name in media:
        folder = posixpath.dirname(name)
        while folder and folder not in by_folder:
            folder = posixpath.dirname(folder)
        if folder in by_folder:
            found[by_folder[folder]].append(name)
    if unnamed := set(media).difference(*found.values()):
        warn(
            "unnamed media",
            f"{len(unnamed):,} files lie in no table's folder, such as {min(unnamed)}. "
            "They are not read.",
        )
    return found


def find_tables(files: FileSet, names: list[str]) -> list[Source] | None:
    """Returns a source for each table that names media, and refuses other tables beside media."""
    options = files.options
    if not options.table and files.format in (*MEDIA, "webdataset"):
        return None
    archives = [name for name in names if kind_by_name(name) in ARCHIVES]
    loose = media_among(names, files.format, options)
    media = sorted(loose + archives)
    packed_media, packed_tables = _look_into_archives(files, names, archives)
    examples = loose[:1] + packed_media
    if options.table and (sources := _for_named_table(files, names, media, archives)):
        return sources
    if not examples:
        return None
    if not files.is_plain and (tables := tables_among(names, options)):
        return _source_for_each(files, tables, media)
    if tables_among(packed_tables, options) and len(media) > 1:
        return [files.source(archives[0], *media, join="table")]
    if not files.format:
        _refuse_unrelated(names, packed_tables, examples[0])
    return None


def _for_named_table(
    files: FileSet, names: list[str], media: list[str], archives: list[str]
) -> list[Source] | None:
    """Returns the sources for options.table, or None for a lone archive, which may hold it."""
    if tables := tables_among(names, files.options):
        if media:
            return _source_for_each(files, tables, media)
        raise Error(
            f"{tables[0]} has no images or recordings beside it. Point `url` at the folder that "
            "holds both, or set `format: bytes` for files of another kind."
        )
    if not archives:
        raise no_table(names, files.options)
    return [files.source(archives[0], *media, join="table")] if len(media) > 1 else None


def _source_for_each(files: FileSet, tables: list[str], media: list[str]) -> list[Source]:
    groups = media_by_table(tables, media)
    return [files.source(table, *own, join="table") for table, own in groups.items()]


def _refuse_unrelated(names: list[str], packed_tables: list[str], example: str) -> None:
    """Refuses files that would give rows of their own beside media, of which `example` is one."""
    loose = [name for name in names if kind_by_name(name) not in (None, *MEDIA, *ARCHIVES)]
    if unrelated := loose + packed_tables:
        kind = kind_by_name(example)
        raise Error(
            f"{example} and {unrelated[0]} are in one source, but would give "
            "unrelated rows. If the table names the files, set options.table to it. Otherwise set "
            f"`format: {kind}` to read only the {kind} files, `format: coco` for COCO annotations "
            "or `format: webdataset` for files that share their names, or narrow `url` or "
            "options.members."
        )


def no_table(names: Sequence[str], options: Options) -> Error:
    """Returns the error for an options.table that is not there."""
    others = [posixpath.basename(n) for n in names if kind_by_name(n) not in (*MEDIA, *ARCHIVES)]
    hint = suggest(options.table, others[:20])
    return Error(f"options.table ({options.table}) is not among the source's files. {hint}")


def _look_into_archives(
    files: FileSet, names: list[str], archives: list[str]
) -> tuple[list[str], list[str]]:
    """Returns an example from each archive of media, and the tables in the other archives."""
    examples, tables = [], []
    for archive, start in starts_of_archives(files, names, archives).items():
        paths = [f"{archive}/{name}" for name in start]
        if media := media_among(paths, files.format, files.options):
            examples.append(media[0])
        else:
            tables += [path for path in paths if kind_by_name(path) in TABLES]
    return examples, tables


def starts_of_archives(
    files: FileSet, names: list[str], archives: list[str]
) -> dict[str, list[str]]:
    """The first members of an archive of each series, unless the set is a single series."""
    series = {re.sub(r"\d+", "", name): name for name in reversed(archives)}
    if files.is_plain or len(series) + len(names) - len(archives) < 2:
        return {}
    chosen = sorted(filter(files.can_open, series.values()))[:_ARCHIVES_LOOKED_INTO]
    members = files.members or ["*"]
    return {name: matching(first_names(files.files[name]), members) for name in chosen}
