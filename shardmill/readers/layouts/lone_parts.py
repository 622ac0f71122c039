"""Refusing files that would be misread: masks as photos, and a shard's documents as lines."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from shardmill.base.errors import Error
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.input_file import reporting_damage
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.kinds import ARCHIVES, kind_by_name, without_compression
from shardmill.readers.layouts.media_tables import starts_of_archives
from shardmill.readers.reading import Source

_MASK_WORD = re.compile(
    r"(?<![a-z])(masks|labels|label_?ids|instance_?ids|gt_?(fine|coarse)|ground[ _-]?truths?"
    r"|segmentation[a-z]*|seg_?maps?|semantics?|panoptic|trimaps?|ann_dir|disparity|depths"
    r"|(train|val|test)?annot(ations?)?|(1st|2nd)_manual)(?![a-z])"
)
# These also name classes, such as gas_mask.
_MASK_OR_CLASS_WORD = re.compile(r"(?<![a-z])(mask|label|gt|seg|ann|depth|matte|alpha)(?![a-z])")
_NAMES_A_CLASS = re.compile(r"(?<![a-z])(no|non|not|un|with|without)[ _-]?mask")
_SHARD = re.compile(r"\d{3}\.(tar|tgz)$")
_SAMPLE_KEY = re.compile(r"(^|/)([0-9a-f]{16,}|[0-9a-f-]{36}|\d{6,})\.[^/]+$")
_SEVERAL_LINES = re.compile(rb"\S[^\S\n]*\n\s*\S")
_HEAD_BYTES = 1 << 16


def check_masks(files: FileSet, sources: Sequence[Source]) -> None:
    """Refuses images that are named as the masks of others, if no layout has paired them."""
    if files.format or files.is_plain or files.roles:
        return
    names = [
        name
        for source in sources
        for name in source.files
        if not source.join or source.roles.get(name) == "image"
    ]
    archives = [name for name in names if kind_by_name(name) in ARCHIVES]
    loose = [name for name in names if kind_by_name(name) == "image"]
    packed = [
        f"{archive}/{name}"
        for archive, start in (
            starts_of_archives(files, names, archives) if archives else {}
        ).items()
        for name in start
        if kind_by_name(name) == "image"
    ]
    for word in (_MASK_WORD, _MASK_OR_CLASS_WORD):
        masks = {name for name in loose + packed if _may_be_mask(name, word)}
        photos = [name for name in loose + packed if name not in masks] if masks else []
        if not photos or any(_NAMES_A_CLASS.search(name.lower()) for name in loose + packed):
            continue
        # Only the start of an archive is seen, which may hold none of another's partners.
        is_an_archive = word is _MASK_WORD and any(
            word.search(archive.lower()) for archive in archives if min(masks).startswith(archive)
        )
        if is_an_archive or _have_photos(masks, photos, may_be_class=word is not _MASK_WORD):
            raise Error(
                f"{min(masks)} looks like the mask of an image such as {min(photos)}, but would be "
                "read as one more image. Name each column's files under `files`, as in `files: "
                "{image: 'photos/**/*.png', mask: 'masks/**/*.png'}`. If every file is an image "
                "of its own, set `format: image`."
            )


def _may_be_mask(name: str, word: re.Pattern[str]) -> bool:
    name = name.lower()
    is_lossless = not name.endswith((".jpg", ".jpeg"))
    return (is_lossless or word is _MASK_WORD) and bool(word.search(name))


def _have_photos(masks: set[str], photos: list[str], may_be_class: bool) -> bool:
    """Whether most masks share their number or name with a photo.

    Where each of many classes numbers its files from 1, a number has more photos than masks.
    """
    mask_ids, photo_ids = Counter(map(_id, masks)), Counter(map(_id, photos))
    shared = sum(
        count
        for id, count in mask_ids.items()
        if photo_ids[id] and not (may_be_class and photo_ids[id] > count)
    )
    return 2 * shared > len(masks)


def _id(name: str) -> str:
    """Returns what a photo and its mask share: the longest number, or else the first word."""
    stem = posixpath.splitext(posixpath.basename(name))[0].lower()
    stem = _MASK_OR_CLASS_WORD.sub("", _MASK_WORD.sub("", stem))
    parts = re.findall(r"\d+", stem) or re.findall(r"[^\W_]+", stem)[:1]
    return max(parts, key=len, default="")


def check_documents(files: FileSet, sources: Sequence[Source], archive: str) -> None:
    """Refuses to cut a WebDataset shard's texts into lines, unless it is asked for."""
    if files.is_plain or files.options.unit != "line" or kind_by_name(archive) != "tar":
        return
    texts = [s.name for s in sources if not s.join and files.kind(s.name) == "text"]
    is_shard = _SHARD.search(without_compression(archive)) or all(map(_SAMPLE_KEY.search, texts))
    if len(texts) < 2 or not is_shard:
        return
    for name in texts:
        with reporting_damage(files.place(name), "text"):
            head = decompressed(files.files[name]).head(_HEAD_BYTES)
        if _SEVERAL_LINES.search(head):
            raise Error(
                f"{files.place(name)} is named as a WebDataset's sample is, but has several lines. "
                "Set `unit: file` in options to make a row of each document, or `layout: plain` "
                "to make a row of each line."
            )
