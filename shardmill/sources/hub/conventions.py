"""Which of a Hub data set's files belong to which config and split, by the Hub's conventions."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from glob import has_magic
from typing import Any

from fsspec.utils import glob_translate
from pydantic import BaseModel, ConfigDict

from shardmill.base.errors import Error, suggest
from shardmill.base.wording import first_few
from shardmill.readers.layouts.kinds import (
    ARCHIVES,
    MEDIA,
    TABLES,
    kind_by_name,
    without_compression,
)

log = logging.getLogger(__name__)

_KEYWORDS = {
    "train": "train|training",
    "validation": "validation|valid|dev|val",
    "test": "test|testing|eval|evaluation",
}
_IN_FOLDER = r"(^|[-._ 0-9/])({})([-._ 0-9][^/]*)?/"
_IN_NAME = r"(^|[-._ 0-9/])({})[-._ 0-9][^/]*$"
_ANY_KEYWORD = re.compile(rf"(^|[-._ 0-9/])({'|'.join(_KEYWORDS.values())})[-._ 0-9/]")
_NUMBERED_SHARD = re.compile(r"data/([\w.]+)-\d{5}-of-\d{5}[^/]*\.[^/]*")
_ABOUT_THE_SET = re.compile(
    r"(^|/)(\.|__[^/]*/|((readme|license)(\.\w+)?|dummy_data\.zip"
    r"|(config|dataset_infos?|dataset_dict)\.json)$)",
    re.IGNORECASE,
)
_MEDIA_TABLE = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$")
# Where a data set has as many files of one kind as of another, the first of these is its data.
_PREFERRED = ("parquet", "arrow", "jsonl", "json", "csv", "tsv", *ARCHIVES, *MEDIA)
# Programs that write these kinds leave notes in JSON beside them.
_WITH_NOTES = ("parquet", "arrow", "npy", "npz", "pt", *ARCHIVES)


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
    """The files of each split. One that the README names is listed even if it is missing."""
    top = f"{posixpath.normpath(config.data_dir)}/".lstrip("./")
    names = [p[len(top) :] for p in paths if p.startswith(top) and not _ABOUT_THE_SET.search(p)]
    if config.data_files is None:
        splits = {split: _data_among(own) for split, own in _by_name(_may_be_data(names)).items()}
    else:
        patterns: dict[str, list[str]] = {}
        for item in _listed(config.data_files):
            given = item if isinstance(item, CardSplit) else CardSplit(split="train", path=item)
            patterns.setdefault(given.split, []).extend(_listed(given.path))
        splits = {split: _by_patterns(names, own) for split, own in patterns.items()}
    return {split: [top + name for name in own] for split, own in splits.items() if own}


def rival_kinds(paths: Iterable[str]) -> list[str]:
    """A file of each kind, commonest first, if a split has several that may not all hold rows."""
    by_kind: dict[str | None, list[str]] = {}
    for path in paths:
        kind = "jsonl" if _is_json_of_a_split(path) else kind_by_name(path)
        if kind != "zip" and not _MEDIA_TABLE.search(path):
            by_kind.setdefault(kind, []).append(path)
    if len(by_kind) < 2:
        return []
    return [own[0] for own in sorted(by_kind.values(), key=len, reverse=True)]


def suffix_of(name: str) -> str:
    """The ending that gives a file's kind, with that of its compression."""
    return name.removeprefix(_stem(name))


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


def _by_patterns(names: list[str], patterns: list[str]) -> list[str]:
    """What a README's patterns choose. Only those that leave the kind open are sifted."""
    chosen: set[str] = set()
    for pattern in patterns:
        if not has_magic(pattern):
            chosen.add(posixpath.normpath(pattern).lstrip("/"))
        elif kind_by_name(pattern):
            chosen.update(matching(names, [pattern]))
    return sorted(chosen.union(_data_among(matching(names, patterns))))


def _main_kind(names: list[str]) -> str | None:
    counts = Counter(kind_by_name(name) for name in names if not _MEDIA_TABLE.search(name))
    counts = counts or Counter(map(kind_by_name, names))
    order = [*_PREFERRED, *counts]
    return max(filter(None, counts), key=lambda k: (counts[k], -order.index(k)), default=None)


def _may_be_data(names: list[str]) -> list[str]:
    """The files whose names can make a split, which those of scripts and figures cannot."""
    main = _main_kind(names)

    def may_be_data(name: str) -> bool:
        kind = kind_by_name(name)
        if kind is None or kind in MEDIA:
            return kind is not None and kind == main
        if kind == "json" and main not in _WITH_NOTES:
            return True
        return kind in (main, "zip", *TABLES) or bool(_ANY_KEYWORD.search(name))

    return list(filter(may_be_data, names))


def _data_among(names: list[str]) -> list[str]:
    """A split's commonest kind of file, and the other tables that are not converted copies."""
    if (main := _main_kind(names)) is None:
        return []
    stems = {_stem(name) for name in names if kind_by_name(name) == main}

    def is_data(name: str) -> bool:
        kind = kind_by_name(name)
        if kind in (main, "zip"):
            return True
        if _MEDIA_TABLE.search(name):
            return main in (*MEDIA, *ARCHIVES)
        if _stem(name) in stems:
            return False
        if kind == "json":
            return main not in _WITH_NOTES or _is_json_of_a_split(name)
        return kind in TABLES

    kept = list(filter(is_data, names))
    _say_what_is_left(names, kept, f"not {main}")
    return kept


def _stem(name: str) -> str:
    return posixpath.splitext(without_compression(name))[0]


def _is_json_of_a_split(name: str) -> bool:
    return kind_by_name(name) == "json" and bool(_ANY_KEYWORD.search(posixpath.basename(name)))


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
