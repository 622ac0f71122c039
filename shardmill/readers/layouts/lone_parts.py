"""Refusing files that would be misread: masks as photos, and a shard's documents as lines."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence

from shardmill.base.errors import Error
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.input_file import reporting_damage
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.kinds import ARCHIVES, kind_by_name, without_compression
from shardmill.readers.layouts.media_tables import starts_of_archives, tables_among
from shardmill.readers.reading import Source

_MASK_WORD = re.compile(
    r"(?<![a-z])(masks|labels|label_?ids|instance_?ids|gt_?(fine|coarse)|ground[ _-]?truths?"
    r"|segmentation[a-z]*|seg_?maps?|semantics?|panoptic|trimaps?|ann_dir|disparity|depths"
    r"|(train|val|test)?annot(ations?)?|(st|nd)_manual)(?![a-z])"
)
# These also name classes, such as gas_mask.
_MASK_OR_CLASS_WORD = re.compile(r"(?<![a-z])(mask|label|lbl|gt|segm?|ann|depth|matte)(?![a-z])")
_NAMES_A_CLASS = re.compile(r"(?<![a-z])(no|non|not|un|with|without)[ _-]?mask")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_SHARD = re.compile(r"\d{3}\.(tar|tgz)$")
_SAMPLE_KEY = re.compile(r"(^|/)([0-9a-f]{16,}|[0-9a-f-]{36}|\d{6,})\.[^/]+$")
_SEVERAL_LINES = re.compile(rb"\S[^\S\n]*\n\s*\S")
_HEAD_BYTES = 1 << 16


def check_masks(files: FileSet, names: list[str]) -> None:
    """Refuses images that are named as the masks of others, where each would be a row."""
    if files.format or files.is_plain or files.options.table:
        return
    archives = [name for name in names if kind_by_name(name) in ARCHIVES]
    starts = starts_of_archives(files, names, archives) if archives else {}
    names = names + [f"{archive}/{name}" for archive, start in starts.items() for name in start]
    # Most of a million names differ only in their numbers.
    shapes = _as_words("\n".join(set("\n".join(names).translate(_DIGITS_TO_ZERO).split("\n"))))
    words = [word for word in (_MASK_WORD, _MASK_OR_CLASS_WORD) if word.search(shapes)]
    if not words or _NAMES_A_CLASS.search(shapes) or tables_among(names, files.options):
        return
    images = [name for name in names if kind_by_name(name) == "image"]
    for word in words:
        masks = {name for name in images if _may_be_mask(name, word)}
        photos = [name for name in images if name not in masks]
        if not (masks and photos):
            continue
        may_be_class = word is _MASK_OR_CLASS_WORD
        # Only the start of an archive is seen, which may hold none of another's partners.
        is_an_archive = not may_be_class and any(
            word.search(_as_words(name)) for name in archives if min(masks).startswith(name)
        )
        if is_an_archive or _have_photos(masks, photos, may_be_class):
            raise Error(
                f"{min(masks)} looks like the mask of an image such as {min(photos)}, but would be "
                "read as one more image. Name each column's files under `files`, as in `files: "
                "{image: 'photos/**/*.png', mask: 'masks/**/*.png'}`. If every file is an image "
                "of its own, set `format: image`."
            )


def _as_words(name: str) -> str:
    """Spells leftMask as left_mask."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _may_be_mask(name: str, word: re.Pattern[str]) -> bool:
    is_lossless = not name.lower().endswith((".jpg", ".jpeg"))
    return (is_lossless or word is _MASK_WORD) and bool(word.search(_as_words(name)))


def _have_photos(masks: Collection[str], photos: Collection[str], may_be_class: bool) -> bool:
    """Whether most masks share their number or name with a photo.

    Where each of many classes numbers its files from 1, a number has more photos than masks.
    """
    photo_ids = _ids(photos)
    shared = sum(
        count
        for id, count in _ids(masks).items()
        if photo_ids[id] and not (may_be_class and photo_ids[id] > count)
    )
    return 2 * shared > len(masks)


def _ids(names: Collection[str]) -> Counter[str]:
    """Counts what a photo and its mask would share: the longest number that varies, or a word."""
    stems = [_as_words(posixpath.splitext(posixpath.basename(name))[0]) for name in names]
    numbers = [re.findall(r"\d+", stem) for stem in stems]
    constant = set(numbers[0]).intersection(*numbers)
    ids = Counter[str]()
    for stem, own in zip(stems, numbers, strict=True):
        parts = [number for number in own if number not in constant] or own
        if not parts:
            rest = _MASK_OR_CLASS_WORD.sub("", _MASK_WORD.sub("", stem))
            parts = re.findall(r"[^\W_]+", rest)[:1]
        ids[max(parts, key=len, default="")] += 1
    return ids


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
