"""Files whose names say that they belong to another split than their entry's."""

import re
from functools import lru_cache
from posixpath import commonpath, join, splitext

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name, without_compression
from shardmill.readers.reading import Source

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "valset", "devset"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation", "holdout"), "test"),
}
_ANY_SPLIT = re.compile("|".join([*_SPLITS, "t10k", "data_batch"]))
# Beside any other word, the name of a row or a lone file may be of a thing: test_tube.
_NEUTRAL = {
    *("image", "images", "img", "imgs", "audio", "wav", "wavs", "clips"),
    *("set", "data", "dataset", "split", "seg", "part", "of", "batch", "clean", "other"),
}
_DECLARES_SPLITS = re.compile(r"(^|/)dataset_(dict|info)\.json$")


def check_splits(files: FileSet, sources: list[Source]) -> None:
    # A pattern that spells out a held-out split shows what is meant.
    patterns = [*files.members, files.options.table or ""]
    if not sources or any(_split_of(pattern, False) not in (None, "train") for pattern in patterns):
        return
    examples = _examples(files, sources)
    splits = sorted(filter(None, examples), key=lambda split: (split != "train", split))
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


def _examples(files: FileSet, sources: list[Source]) -> dict[str | None, str]:
    """The first source to name each split, and under None the first to name none."""
    names = [source.name for source in sources]
    # The folders that all share, as in home/dev/, tell no file from another.
    shared = commonpath([names[0], names[-1]]) if len(names) > 1 else ""
    has_split_folders = join(shared, "dataset_dict.json") in files.files
    examples: dict[str | None, str] = {}
    for source in sources:
        own = source.name.removeprefix(f"{shared}/")
        said = own.partition("/")[0] if has_split_folders else None
        if not said and _ANY_SPLIT.search(own.lower()):
            is_row = source.key or kind_by_name(own) in MEDIA or files.options.unit == "file"
            said = _split_of(own, bool(is_row) or len(names) == 1)
        examples.setdefault(said, source.name)
    return examples


def _split_of(name: str, may_be_thing: bool) -> str | None:
    """What the last part of the path that names one split says."""
    parts = (splitext(without_compression(name))[0] if may_be_thing else name).split("/")
    return next(filter(None, (_named_by(part, may_be_thing) for part in reversed(parts))), None)


@lru_cache(maxsize=1024)
def _named_by(part: str, may_be_thing: bool) -> str | None:
    words = re.findall(
        r"[^\W\d_]+", part.lower().replace("t10k", "test").replace("data_batch", "train")
    )
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    is_thing = may_be_thing and any(w not in _SPLITS and w not in _NEUTRAL for w in words)
    return splits.pop() if len(splits) == 1 and not is_thing else None
