"""The one decision about what a set of files is, be it a folder, a glob, a prefix or an archive.

It goes by names. It opens a file only where they leave a doubt that its content settles.
"""

import logging
import re

from shardmill.base.remarks import warn
from shardmill.readers.layouts.conversions import without_conversions
from shardmill.readers.layouts.copies import without_copies, without_links
from shardmill.readers.layouts.file_set import FileSet, matching
from shardmill.readers.layouts.kinds import (
    ARCHIVES,
    MEDIA,
    is_hidden,
    is_table_log,
    kind_by_name,
    names_cifar_classes,
)
from shardmill.readers.layouts.lone_parts import check_masks
from shardmill.readers.layouts.media_tables import find_tables, without_class_lists
from shardmill.readers.layouts.other_tools import current_data
from shardmill.readers.layouts.pairing import check_unpaired, pair_by_name, pair_by_role
from shardmill.readers.layouts.samples import find_samples
from shardmill.readers.layouts.split_names import check_splits
from shardmill.readers.reading import Source

log = logging.getLogger(__name__)

_ABOUT_THE_DATA = re.compile(
    r"(^|/)((?i:readme|licen[cs]e|copying|changelog|citation|(md5|sha\d+)sums?)"
    r"|NOTICE|AUTHORS|SOURCES?)(?i:\.(txt|md|rst|html|pdf|cff|bib))?$"
    r"|\.(md5|sha1|sha256|crc|dvc)$"
)


def group_sources(files: FileSet) -> list[Source]:
    """Groups a set of files into the sources that give rows, in the order of their names."""
    names, notes = _chosen(files), []
    if len(names) > 1:  # a lone file was asked for by name
        notes = [name for name in names if _ABOUT_THE_DATA.search(name) and not is_hidden(name)]
        names = list(filter(may_be_data, names))
        if not files.is_plain:
            names = without_copies(files, current_data(files, names))
    sources = sorted(_sources(files, names, notes), key=lambda source: source.name)
    if unread := {*notes, *names}.difference(*(source.files for source in sources)):
        log.info("Not read as data: %s.", files.listed(unread))
    if not files.is_plain:
        sources = without_links(files, sources)
        check_splits(files, [source for source in sources if source.format != "coco"])
    return sources


def may_be_data(name: str) -> bool:
    return not (is_hidden(name) or is_table_log(name) or _ABOUT_THE_DATA.search(name))


def _chosen(files: FileSet) -> list[str]:
    """Returns the names that options.members leaves.

    Where the set holds archives or files of arrays, it chooses within those instead.
    """
    names = sorted(files.files)
    if not files.members or files.format == "coco":
        return names
    chosen = set(matching(names, files.members))
    if not files.is_archive:
        kinds = {kind_by_name(name) for name in names}
        if {*kinds, files.format} & {*ARCHIVES, "npz", "pt"}:
            return names
        if not chosen or set(files.roles.values()) - set(map(files.roles.get, chosen)):
            if names and None not in kinds:
                warn(
                    "options.members",
                    f"options.members ({', '.join(files.members)}) does not choose among "
                    f"{files.listed(names)}, so all are read. Correct it, or remove it.",
                )
            return names
    if files.format == "cifar":
        chosen.update(filter(names_cifar_classes, names))
    if files.options.table:
        chosen.update(matching(names, [files.options.table]))
    return sorted(chosen)


def _sources(files: FileSet, names: list[str], notes: list[str]) -> list[Source]:
    """Tries each layout in turn. A file that fits none is a source of its own."""
    if not names:
        return []
    if files.format == "coco":
        first = next((name for name in names if kind_by_name(name) == "json"), names[0])
        return [files.source(first, *names)]
    if files.format == "cifar":
        classes = list(filter(names_cifar_classes, names))
        return [files.source(name, *classes) for name in names if name not in classes]
    if files.roles and not files.options.table:
        return pair_by_role(files, names)
    # Samples come first, as most of their parts would pass for tables beside media.
    if not files.options.table and (samples := find_samples(files, names, notes)):
        images = [name for s in samples for name, column in s.roles.items() if column == "image"]
        check_masks(files, images)
        return samples
    check_masks(files, names)
    names = without_class_lists(files, names)
    if tables := find_tables(files, names):
        return tables
    if files.format in MEDIA:
        names = _of_format(names, files.format)
    if files.is_plain or files.format == "bytes":
        return [files.source(name) for name in names]
    pairs = pair_by_name(files, names)
    alone = sorted(set(names).difference(*(source.files for source in pairs)))
    alone = without_conversions(files, alone)
    check_unpaired(files, alone)
    return pairs + [files.source(name) for name in alone]


def _of_format(names: list[str], format: str) -> list[str]:
    """Keeps the files that a format of media asks for, and the archives that may hold more."""
    kinds = set(map(kind_by_name, names))
    wanted: set[str | None] = {format, *ARCHIVES}
    if wanted.isdisjoint(kinds):
        return names
    if format not in kinds:
        wanted.add(None)  # the media may have no suffix
    return [name for name in names if kind_by_name(name) in wanted]
