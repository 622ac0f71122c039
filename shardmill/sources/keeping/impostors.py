"""Files that stand where the data should be: a sign-in page, or a pointer to the real file."""

import codecs
import re
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name
from shardmill.sources.listing.needed import NeededFile

_HEAD_BYTES = 2048
_POINTER = re.compile(r"version https://git-lfs\S+\s+(ext-\S+ \S+\s+)*oid sha256:\w+\s+size \d+\s*")
_PAGE = re.compile(r"(?is)(?>\s+|<\?xml.*?>|<!--.*?-->)*<(!doctype\s+html|html|head)[\s>]")
_NAMED_AS_PAGE = re.compile(r"(?i)\.(x?html?|md)$")


def refuse_impostor(file: NeededFile, path: Path | str, place: str) -> None:
    """A `checksum` in params.yaml says that these bytes are meant, whatever they look like."""
    if file.entry.declared(file.name):
        return
    with open(path, "rb") as stream:
        head = stream.read(_HEAD_BYTES)
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    if _POINTER.fullmatch(text):
        remedy = "Run `git lfs pull`" if file.local else "Use the address that downloads the file"
        raise Error(f"{place} is a Git LFS pointer, not the data. {remedy}.")
    if _PAGE.match(text) and not _may_be_a_page(file):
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
