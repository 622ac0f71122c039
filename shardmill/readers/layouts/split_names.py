"""Files whose names say that they belong to another split than their entry's."""

import re
from collections import defaultdict
from functools import lru_cache
from posixpath import commonpath, join

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name, without_compression
from shardmill.readers.reading import Source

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
_DECLARES_SPLITS = re.compile(r"(^|/)dataset_(dict|info)\.json$")


def check_splits(files: FileSet, sources: list[Source]) -> None:
    """Refuses or warns of sources whose names suggest that held-out data joins another split."""
    # A pattern that spells out a held-out split shows what is meant.
    patterns = [*files.members, files.options.table or ""]
    if not sources or any(split != "train" for text in patterns for split, _ in _mentions(text)):
        return
    examples = _examples(files, sources)
    splits = sorted(examples, key=lambda split: (split != "train", split))
    named = [examples[split] for split in splits]
    remedy = (
        "give each split its own key under `sources`, and choose its files with options.members "
        "or a narrower `url`."
    )
    if len(named) > 1:
        both = " and ".join(map(files.place, named[:2])) + f" both go to the split {files.split}"
        is_certain = files.format == "cifar" or any(map(_DECLARES_SPLITS.search, files.files))
        if is_certain and not files.members:
            raise Error(
                f"{both}, but were saved as different splits. To keep them apart, {remedy} To "
                "merge them, name both in options.members."
            )
        warn(
            "splits by name",
            f"{both}. If they are different splits, {remedy} If not, name both in options.members.",
        )
    elif named and files.split == "train" and "train" not in examples:
        warn(
            "splits by name",
            f"{files.place(named[0])} goes to the split train, though its name says that it is "
            f"held out. If it is, {remedy} If not, name it in options.members.",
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
            is_row = source.key or kind_by_name(own) in MEDIA or files.options.unit == "file"
            for split, others in _mentions(without_compression(own)):
                if not others or not (is_row or len(names) == 1):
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
