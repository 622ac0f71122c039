"""Files whose names say that they belong to another split than their entry's."""

import re
from functools import lru_cache
from posixpath import commonpath

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset", "devset"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation"), "test"),
}
_ANY_SPLIT = re.compile("|".join([*_SPLITS, "t10k", "data_batch"]))
# Beside any other word, a picture's or its folder's name is of a thing, such as a test tube.
_NEUTRAL = {
    *("image", "images", "img", "imgs", "audio", "wav", "wavs", "clips"),
    *("set", "data", "dataset", "split", "seg", "part", "clean", "other"),
}
_DECLARES_SPLITS = re.compile(r"(^|/)dataset_(dict|info)\.json$")


def check_splits(files: FileSet, names: list[str]) -> None:
    # A pattern that spells out a held-out split shows what is meant.
    patterns = [*files.members, files.options.table or ""]
    if not names or any(_split_of(pattern, False) not in (None, "train") for pattern in patterns):
        return
    examples: dict[str | None, str] = {}
    # The folders that all share, as in home/dev/, tell no file from another.
    shared = len(commonpath([min(names), max(names)])) + 1 if len(names) > 1 else 0
    for name in names:
        own = name[shared if shared > 1 else 0 :]
        said = _ANY_SPLIT.search(own.lower()) and _split_of(own, kind_by_name(name) in MEDIA)
        examples.setdefault(said or None, name)
    named = [examples[split] for split in ("train", "validation", "test") if split in examples]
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


def _split_of(name: str, is_media: bool) -> str | None:
    """What the last part of the path that names one split says."""
    parts = (name.rpartition(".")[0] if is_media else name).split("/")
    return next(filter(None, (_named_by(part, is_media) for part in reversed(parts))), None)


@lru_cache(maxsize=1024)
def _named_by(part: str, is_media: bool) -> str | None:
    words = re.findall(
        r"[^\W\d_]+", part.lower().replace("t10k", "test").replace("data_batch", "train")
    )
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    is_thing = is_media and any(w not in _SPLITS and w not in _NEUTRAL for w in words)
    return splits.pop() if len(splits) == 1 and not is_thing else None
