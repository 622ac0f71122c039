"""The splits that files belong to, as far as their names say."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from posixpath import basename, commonpath, dirname, join
from typing import NamedTuple

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.kinds import ARCHIVES, kind_by_name, kind_of_row, without_compression
from shardmill.readers.reading import Reading, Source

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
_ANY_SPLIT = re.compile("|".join([*_SPLITS, "t10k", "data_batch"]))
# Beside any other word, the name of a row or a lone file may be of a thing: test_tube.
_NEUTRAL = {
    *("image", "images", "img", "imgs", "audio", "wav", "wavs", "clips"),
    *("set", "data", "dataset", "split", "seg", "part", "of", "batch", "clean", "other"),
}
# Where two words meet with nothing between them, as in TestImages and testdata.
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z]|(?:data|set)(?![a-z]))")
_DIGEST = re.compile(r"-[0-9a-f]{16}(?=\.)")  # as in the names of the Hub's older shards


class SplitPath(NamedTuple):
    """A file's split, and the path that names it: the file's own, or that of a folder above."""

    split: str
    path: str


def split_paths(names: Sequence[str]) -> dict[str, SplitPath]:
    """Returns each file's split, if all these names clearly divide into train and other splits."""
    shared = commonpath(names) if len(names) > 1 else ""
    declaration = join(shared, "dataset_dict.json")
    found, other_words = {}, defaultdict[str, set[str]](set)
    for name in (name for name in names if name != declaration):
        parts = name.removeprefix(f"{shared}/").split("/")
        if declaration in names:
            found[name] = SplitPath(parts[0], join(shared, parts[0]))
            continue
        # The outermost, since test/train/1.jpg is a test photo of a train.
        mentions = (_mention(_DIGEST.sub("", without_compression(part))) for part in parts)
        depth, mention = next(((n, m) for n, m in enumerate(mentions, 1) if m), (0, None))
        if mention is None:
            return {}
        found[name] = SplitPath(mention[0], join(shared, *parts[:depth]))
        other_words[mention[0]].update(mention[1])
    splits = {place.split for place in found.values()}
    are_alike = len(set(map(frozenset, other_words.values()))) < 2
    return found if are_alike and "train" in splits and len(splits) > 1 else {}


def check_splits(files: FileSet, sources: list[Source]) -> None:
    """Refuses sources whose names say that held-out data would join another split."""
    if files.options.split and not files.is_archive:
        return  # the Hub has said which files form this split
    if not (named := _unasked_splits(files, sources)):
        return
    remedy = (
        "give each split its own key under `sources`, and choose its files with a narrower `url` "
        "or options.members."
    )
    if len(named) > 1:
        cause = ""
        strays = [source.name for source in sources if not _mentions(source.name)]
        if strays and all(map(_mentions, named)):
            cause = (
                " A source is divided by name only if each of its files names a split, and "
                f"{files.place(strays[0])} names none."
            )
        raise Error(
            f"{' and '.join(map(files.place, named[:2]))} both go to the split {files.split}, but "
            f"are named as different splits.{cause} To keep them apart, {remedy} To merge them, "
            "name both in options.members, or give each an entry."
        )
    if files.split != "train":
        return
    doubt = (
        f"{files.place(named[0])} goes to the split train, though its name says that it is held "
        f"out. If it is, {remedy} If not, name it in options.members too."
    )
    if _is_part_set_aside(files, sources, named[0]):
        raise Error(doubt)
    warn("splits by name", doubt)


def check_named_media(table: str, media: Iterable[InputFile], reading: Reading) -> None:
    """Refuses a table, or annotations, whose rows name the files of several splits."""
    source, by_place = reading.source, {file.place: file for file in media}
    # A table such as train.csv is somebody's choice of rows, wherever their files lie.
    if source.options.layout == "plain" or _mention(basename(table)):
        return
    members = [*source.options.members, *reading.outer_members]
    files = FileSet(by_place, source.split, None, source.options, reading.scratch, members)
    sources = [files.source(place) for place in sorted(by_place)]
    if not (named := _unasked_splits(files, sources)):
        return
    parts = named[-1].split("/")
    if source.options.split and not any(kind_by_name(part) in ARCHIVES for part in parts):
        return  # the Hub has said which files form this split
    if len(named) == 1 and not (
        source.split == "train" and _is_part_set_aside(files, sources, named[0])
    ):
        return
    held_out = next((part for part in reversed(parts) if _mention(part)), parts[0])
    merging = [*(members or ["*"]), held_out if held_out == parts[-1] else f"{held_out}/*"]
    raise Error(
        f"{table} names {' and '.join(named[:2])}, so files that are named as held out would join "
        f"the rest in the split {source.split}. To keep them apart, give each split a table and "
        f"an entry of its own. Or set options.members to {merging}, which reads all its rows, and "
        "take a split from them with a condition under rows.holdout.splits."
    )


def may_mix_splits(split: str, names: Iterable[str]) -> bool:
    """Whether `check_splits` could refuse a split's sources of these names. This costs far less."""
    own = (name for name in names if _ANY_SPLIT.search(name.lower()))
    named = {found for name in own for found, _ in _mentions(without_compression(name))}
    return len(named | {"train"} if split == "train" else named) > 1


def _unasked_splits(files: FileSet, sources: list[Source]) -> list[str]:
    """Returns a source for each split that is named, if a held-out one was not asked for."""
    # A pattern that spells out a held-out split shows what is meant.
    patterns = [*files.members, files.options.table or ""]
    if not sources or any(split != "train" for text in patterns for split, _ in _mentions(text)):
        return []
    examples = _examples(files, sources)
    held_out = sorted(examples.keys() - {"train"})
    if not held_out or any(split in text for split in held_out for text in patterns):
        return []
    return [examples[split] for split in ("train", *held_out) if split in examples]


def _is_part_set_aside(files: FileSet, sources: list[Source], name: str) -> bool:
    """Whether a held-out name lies beside the data that it was taken from.

    What an entry names alone was asked for, one photo called test.jpg is no split, and
    blood_test.csv is none unless there is a blood.csv.
    """
    source = next(source for source in sources if source.name == name)
    if _is_row(files, source) and not _mentions(dirname(name)):
        return False
    words = [word for _, others in _mentions(without_compression(name))[:1] for word in others]
    rest = (source.name.lower() for source in sources if not _mentions(source.name))
    return any(all(word in other for word in words) for other in rest)


def _is_row(files: FileSet, source: Source) -> bool:
    return (
        bool(source.key or kind_of_row(source.name, files.format)) or files.options.unit == "file"
    )


def _examples(files: FileSet, sources: list[Source]) -> dict[str, str]:
    """Returns the first source to name each split."""
    names = [source.name for source in sources]
    # The folders that all share, as in home/dev/, tell no file from another.
    shared = commonpath([names[0], names[-1]]) if len(names) > 1 else ""
    has_split_folders = join(shared, "dataset_dict.json") in files.files
    examples: dict[str, str] = {}
    doubtful: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for source in sources:
        own = source.name.removeprefix(f"{shared}/")
        if has_split_folders:
            examples.setdefault(own.partition("/")[0], source.name)
        elif _ANY_SPLIT.search(own.lower()):
            for split, others in _mentions(without_compression(own)):
                if not others or not (_is_row(files, source) or len(names) == 1):
                    examples.setdefault(split, source.name)
                    break
                doubtful[others].setdefault(split, source.name)
    # There is no train_tube beside test_tube, but there is a cars_train beside cars_test.
    for alike in doubtful.values():
        examples = (alike if len(alike) > 1 else {}) | examples
    return examples


def _mentions(name: str) -> list[tuple[str, tuple[str, ...]]]:
    """Returns, for each part of a path that names one split, that split and its other words.

    The last part comes first.
    """
    return [mention for part in reversed(name.split("/")) if (mention := _mention(part))]


@lru_cache(maxsize=1024)
def _mention(part: str) -> tuple[str, tuple[str, ...]] | None:
    spaced = _JOINT.sub(" ", part).lower().replace("t10k", "test").replace("data_batch", "train")
    words = re.findall(r"[^\W\d_]+", spaced)
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    others = (w for w in words if not (w in _SPLITS or w in _NEUTRAL or kind_by_name(f".{w}")))
    return (splits.pop(), tuple(others)) if len(splits) == 1 else None
