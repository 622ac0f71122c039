"""Refusing to pin a sign-in page or a Git LFS pointer in place of the data."""

import re
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.impostors import HEAD_BYTES, is_lfs_pointer, is_web_page
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name
from shardmill.sources.listing.needed import NeededFile

_NAMED_AS_PAGE = re.compile(r"(?i)\.(x?html?|md)$")


def refuse_impostor(file: NeededFile, path: Path | str, place: str) -> None:
    """Stop at a page or a pointer, unless a `checksum` says that these bytes are meant."""
    with open(path, "rb") as stream:
        refuse_impostor_bytes(file, stream.read(HEAD_BYTES), place)


def refuse_impostor_bytes(file: NeededFile, head: bytes, place: str) -> None:
    """The same, given the file's first bytes."""
    if file.entry.declared(file.name):
        return
    if is_lfs_pointer(head):
        remedy = "Run `git lfs pull`" if file.local else "Use the address that downloads the file"
        raise Error(f"{place} is a Git LFS pointer, not the data. {remedy}.")
    if is_web_page(head) and not _may_be_a_page(file):
        raise Error(
            f"{place} is a web page, not the file. It may be a preview or a sign-in page. Use the "
            "direct download address, with token_env if it needs one. If pages are the data, set "
            "`options: {unit: file}` or give the file's `checksum`."
        )


def _may_be_a_page(file: NeededFile) -> bool:
    # Among collected images, a few are always error pages. Those are bad records, for max_bad.
    is_one_of_many = file.address not in file.entry.addresses.values()
    is_a_row = is_one_of_many and kind_by_name(file.name) in MEDIA
    return is_a_row or file.entry.options.unit == "file" or bool(_NAMED_AS_PAGE.search(file.name))
