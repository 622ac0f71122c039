"""Recognising what stands where data should be: a web page, or a pointer to the real file."""

import codecs
import re

HEAD_BYTES = 2048

_POINTER = re.compile(r"version https://git-lfs\S+(\s+(ext-\S+|oid|size) \S+)+\s*")
# A table may have a column named <head>, so that tag counts only with a page's tag after it.
_PAGE = re.compile(
    r"(?is)(?>\s+|<\?xml.*?>|<!--.*?-->)*<(?:(?:!doctype\s+html|html)[\s>]"
    r"|head(?:\s[^>]*)?>\s*<(?:meta|title|link|script|noscript|style|base|/head|!--))"
)


def is_web_page(head: bytes) -> bool:
    """Whether a file that starts with these bytes is HTML, such as a sign-in or error page."""
    return bool(_PAGE.match(_text(head)))


def is_lfs_pointer(head: bytes) -> bool:
    return bool(_POINTER.fullmatch(_text(head)))


def _text(head: bytes) -> str:
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return head[:HEAD_BYTES].decode("utf-16" if is_wide else "utf-8-sig", "replace")
