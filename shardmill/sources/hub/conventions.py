"""Which of a Hub data set's files belong to which config and split, by the Hub's conventions."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fsspec.utils import glob_translate
from pydantic import BaseModel, ConfigDict

from shardmill.base.errors import Error, suggest
from shardmill.base.wording import first_few
from shardmill.readers.layouts.kinds import ARCHIVES, MEDIA, kind_by_name

log = logging.getLogger(__name__)

_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_IN_FOLDER = r"(^|[-._ 0-9/])({})([-._ 0-9][^/]*)?/"
_IN_NAME = r"(^|[-._ 0-9/])({})[-._ 0-9][^/]*$"
_NUMBERED_SHARD = re.compile(r"data/([\w.]+)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_ABOUT_THE_SET = re.compile(
    r"(^|/)(\.|__[^/]*/|((readme|license)(\.\w+)?|dummy_data\.zip"
    r"|(config|dataset_infos?|dataset_dict)\.json)$)",
    re.IGNORECASE,
)
_MEDIA_TABLE = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$")
# Where a data set has as many files of one kind as of another, the first of these is its data.
_PREFERRED = ("parquet", "arrow", "jsonl", "json", "csv", "tsv", *ARCHIVES, *MEDIA)


class CardSplit(BaseModel):
    """A split and its files, as the data set's README gives them."""

    split: str
    path: str | list[str]


class CardConfig(BaseModel):
    """An item of `configs` in the data set's README. Other keys are for the `datasets` library."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    config_name: str = "default"
    data_files: str | list[str] | list[CardSplit] | None = None
    data_dir: str = ""
    default: bool = False
    description: Any = None
    version: Any = None


def choose_config(configs: Sequence[CardConfig], name: str | None) -> CardConfig:
    by_name = {config.config_name: config for config in configs or [CardConfig()]}
    if name is None:
        usual = [n for n, c in by_name.items() if len(by_name) == 1 or n == "default" or c.default]
        if len(usual) != 1:
            raise Error(f"it has several configs. Set options.config. {suggest('', by_name)}")
        name = usual[0]
    if name not in by_name:
        raise Error(f"it has no config {name!r}. {suggest(name, by_name)}")
    return by_name[name]


def converted_configs(paths: Iterable[str]) -> list[CardConfig]:
    """The configs of the Hub's conversion to Parquet, which has folders in place of a README."""
    folders: dict[str, dict[str, list[str]]] = {}
    for folder in sorted({posixpath.dirname(path) for path in paths if path.count("/") == 2}):
        config, split = folder.split("/")
        split = re.sub(r"-part\d+$", "", split)
        folders.setdefault(config, {}).setdefault(split, []).append(f"{folder}/*")
    return [
        CardConfig(
            config_name=name, data_files=[CardSplit(split=s, path=p) for s, p in own.items()]
        )
        for name, own in folders.items()
    ]


def files_by_split(paths: Iterable[str], config: CardConfig) -> dict[str, list[str]]:
    top = f"{posixpath.normpath(config.data_dir)}/".lstrip("./")
    names = [p[len(top) :] for p in paths if p.startswith(top) and not _ABOUT_THE_SET.search(p)]
    if config.data_files is None:
        splits = _by_name(_of_the_main_kind(names))
    else:
        patterns: dict[str, list[str]] = {}
        for item in _listed(config.data_files):
            given = item if isinstance(item, CardSplit) else CardSplit(split="train", path=item)
            patterns.setdefault(given.split, []).extend(_listed(given.path))
        splits = {split: _of_the_main_kind(matching(names, own)) for split, own in patterns.items()}
    return {split: [top + name for name in own] for split, own in splits.items() if own}


def top_folder(paths: Sequence[str], split: str, config: CardConfig) -> str:
    """The folders that only arrange the repository. Those below them may name classes."""
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths]).split("/")
    arranging = {split, config.config_name, *config.data_dir.split("/"), "data", "images", "audio"}
    while shared and not (shared[-1] in arranging or _by_keyword([f"{shared[-1]}/"], _IN_FOLDER)):
        shared.pop()
    return "/".join(shared)


def matching(paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    # A ** that is only part of a name is refused by fsspec, and cards that have one mean a *.
    globs = (re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", posixpath.normpath(p)) for p in patterns)
    wanted = re.compile("|".join(f"(?:{glob_translate(glob)})" for glob in globs))
    return [path for path in paths if path in patterns or wanted.match(path)]


def _listed(items: str | list[Any]) -> list[Any]:
    return [items] if isinstance(items, str) else items


def _of_the_main_kind(names: list[str]) -> list[str]:
    """The files that hold rows. Repositories also hold scripts, figures and notes."""
    counts = Counter(kind_by_name(name) for name in names if not _MEDIA_TABLE.search(name))
    counts = counts or Counter(map(kind_by_name, names))
    order = [*_PREFERRED, *counts]
    main = max(filter(None, counts), key=lambda k: (counts[k], -order.index(k)), default=None)
    has_media = main in (*MEDIA, *ARCHIVES)
    kept = [
        name
        for name in names
        if (main and kind_by_name(name) in (main, "zip"))
        or (has_media and _MEDIA_TABLE.search(name))
    ]
    _say_what_is_left(names, kept, f"not {main or 'data'}")
    return kept


def _by_name(names: list[str]) -> dict[str, list[str]]:
    """The files of each split, by the first convention that any file's name follows."""
    numbered: dict[str, list[str]] = {}
    for shard in filter(None, map(_NUMBERED_SHARD.fullmatch, names)):
        numbered.setdefault(shard[1], []).append(shard[0])
    splits = numbered or _by_keyword(names, _IN_FOLDER) or _by_keyword(names, _IN_NAME)
    splits = splits or {"train": names}
    _say_what_is_left(names, [name for own in splits.values() for name in own], "in no split")
    return splits


def _by_keyword(names: list[str], form: str) -> dict[str, list[str]]:
    patterns = {split: re.compile(form.format(words)) for split, words in _KEYWORDS.items()}
    return {
        s: own for s, pattern in patterns.items() if (own := list(filter(pattern.search, names)))
    }


def _say_what_is_left(names: list[str], kept: list[str], cause: str) -> None:
    if left := sorted(set(names) - set(kept)):
        log.info("Left on the Hub, as %s: %s.", cause, first_few(left, 3))
