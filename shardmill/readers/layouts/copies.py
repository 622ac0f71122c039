"""The same data reached twice: packed beside unpacked, or through a link.

Names only suggest a copy. A rotated log.jsonl.gz lies beside log.jsonl too, so bytes decide.
"""

import hashlib
from collections import defaultdict

from shardmill.base.remarks import warn
from shardmill.readers.archives.archives import first_names, open_archive
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.input_file import InputFile, reporting_damage
from shardmill.readers.layouts.file_set import KEEP_EVERY_FILE, FileSet, matching, nfc
from shardmill.readers.layouts.kinds import ARCHIVES, kind_by_name, without_compression
from shardmill.readers.reading import Source

_FEW_ARCHIVES = 8


def without_copies(files: FileSet, names: list[str]) -> list[str]:
    """Leaves out, with a warning, each file whose content is also there packed."""
    for find in (_compressed_twins, _unpacked_members):
        copies = find(files, names)
        _report(files, copies, "a copy of")
        names = [name for name in names if name not in copies]
    return names


def without_links(files: FileSet, sources: list[Source]) -> list[Source]:
    """Leaves out, with a warning, each source whose files all link to files that are read.

    A link may supply one part of a row, as a caption that two images share does.
    """
    if not files.links:
        return sources
    read = {name for source in sources for name in source.files}
    repeats = {
        source.name: files.place(files.links[source.name])
        for source in sources
        if all(files.links.get(name) in read for name in source.files)
    }
    _report(files, repeats, "a link to")
    return [source for source in sources if source.name not in repeats]


def _report(files: FileSet, originals: dict[str, str], relation: str) -> None:
    if originals:
        name = min(originals)
        more = f" So are {len(originals) - 1:,} more like it." if len(originals) > 1 else ""
        warn(
            "copies",
            f"{files.place(name)} is {relation} {originals[name]}, and is passed over.{more} "
            + KEEP_EVERY_FILE,
        )


def _compressed_twins(files: FileSet, names: list[str]) -> dict[str, str]:
    """Maps each file that is a copy but for compression or Unicode form to its original.

    The shortest name is the original.
    """
    namesakes = defaultdict(list)
    for name in names:
        namesakes[nfc(without_compression(name))].append(name)
    copies = {}
    for group in namesakes.values():
        if len(group) < 2:
            continue
        first: dict[bytes, str] = {}
        for name in sorted(filter(files.can_open, group), key=len):
            if (original := first.setdefault(_digest(files.files[name]), name)) != name:
                copies[name] = files.place(original)
        if len(first) > 1:
            _warn_of_edited(*map(files.place, list(first.values())[:2]))
    return copies


def _unpacked_members(files: FileSet, names: list[str]) -> dict[str, str]:
    """Maps each file that an archive beside it holds too to that member.

    The archive is kept, as it may hold more.
    """
    archives = [name for name in names if kind_by_name(name) in ARCHIVES]
    if not archives or _FEW_ARCHIVES < len(archives) == len(names):
        return {}  # a series of shards
    by_ending = defaultdict(list)
    for name in names:
        for ending in _endings(name):
            by_ending[ending].append(name)
    bases = {_endings(name)[-1] for name in files.files}
    copies: dict[str, str] = {}
    for archive in filter(files.can_open, archives):
        # Listing a compressed tar takes unpacking it, so its start must show a namesake.
        start = (_endings(name)[-1] for name in first_names(files.files[archive]))
        if archive not in copies and not bases.isdisjoint(start):
            copies |= _members_beside(files, archive, by_ending)
    return copies


def _members_beside(
    files: FileSet, archive: str, by_ending: dict[str, list[str]]
) -> dict[str, str]:
    """Maps the files that equal a member of this archive to their members."""
    copies, edited, originals = {}, {}, []
    with open_archive(files.files[archive], files.scratch) as found:
        for inner, member in found.files.items():
            for name in _namesakes_of_member(files, archive, inner, by_ending):
                if name != archive and _digest(files.files[name]) == _digest(member):
                    copies[name] = member.place
                    originals.append(inner)
                    break
                edited[name] = member.place
    if files.members and files.format != "coco" and not matching(originals, files.members):
        return {}  # these were taken out because the archive's own are not read
    # One small file that happens to be equal does not make a folder the archive's copy.
    if len(copies) < len(changed := edited.keys() - copies.keys() - {archive}):
        return {}
    if changed:
        _warn_of_edited(files.place(min(changed)), edited[min(changed)])
    return copies


def _namesakes_of_member(
    files: FileSet, archive: str, member: str, by_ending: dict[str, list[str]]
) -> list[str]:
    """Returns the few files that could be this member, unpacked."""
    # An archive may be unpacked into a new folder, or without its top folder.
    namesakes = next(filter(None, map(by_ending.get, _endings(member)[:2])), [])
    # Of a namesake in each of many folders, that of the archive's name comes first.
    home = archive.partition(".")[0]
    nearest = [name for name in namesakes if name.startswith(home)] or namesakes
    if files.format != "coco":  # under another key of `files`, it is another column
        nearest = [name for name in nearest if files.roles.get(name) == files.roles.get(archive)]
    return list(filter(files.can_open, nearest[:_FEW_ARCHIVES]))


def _warn_of_edited(one: str, other: str) -> None:
    warn(
        "namesakes",
        f"{one} and {other} share a name but not their content, and both are read. If one "
        "replaced the other, remove the older.",
    )


def _endings(name: str) -> list[str]:
    """Returns a path, and then the same without one leading folder, two, and so on."""
    parts = nfc(name).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _digest(file: InputFile) -> bytes:
    with reporting_damage(file.place, "a compressed file"), decompressed(file).open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]
