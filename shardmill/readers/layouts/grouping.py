"""Which files give rows, and which of them only together. Decided from names alone."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product

from shardmill.base.errors import Error
from shardmill.params.options import Format, Options
from shardmill.readers.layouts.kinds import (
    ARCHIVES,
    MEDIA,
    kind_by_name,
    names_cifar_classes,
    without_compression,
)
from shardmill.readers.reading import Source

log = logging.getLogger(__name__)

_HIDDEN = re.compile(
    r"(^|/)(\.[^/]|~\$|__MACOSX/|__pycache__/|(?i:thumbs\.db|desktop\.ini)$|_SUCCESS$"
    r"|_(common_)?metadata$)|~$"
)
_ABOUT_THE_DATA = re.compile(
    r"(^|/)((?i:readme|licen[cs]e|copying|changelog|citation|(md5|sha\d+)sums?)"
    r"|NOTICE|AUTHORS|SOURCES?)(?i:\.(txt|md|rst|html|pdf|cff|bib))?$"
    r"|\.(md5|sha1|sha256|crc|dvc)$"
)
_SAMPLES = re.compile(r"(?<![a-z])(x|data|images?|features?|inputs?)(?![a-z])")
_ANSWERS = ("y", "labels", "label", "targets", "target")
_NAMES_ANSWERS = re.compile(r"(?<![a-z])(labels?|targets?)(?![a-z])|(?<![a-z\d])y(?![a-z\d])")
_IDX_ROLES = ("image", "label")


def is_hidden(name: str) -> bool:
    return bool(_HIDDEN.search(name))


def group_sources(
    files: Sequence[tuple[str, str | None]], format: Format | None, options: Options
) -> list[Source]:
    """The sources among an entry's files, each given as its name and its key under `files`."""
    names = _data_files([name for name, _ in files], format)
    if format == "coco" and names:
        first = next((name for name in names if kind_by_name(name) == "json"), names[0])
        return [Source(first, tuple(names), format, options)]
    if format == "cifar":
        classes = [name for name in names if names_cifar_classes(name)]
        batches = [name for name in names if name not in classes]
        return [Source(name, (name, *classes), format, options) for name in batches]
    roles = {name: role for name, role in files if role is not None}
    if roles:
        groups = _pair_by_role({name: roles[name] for name in names})
    else:
        _check_kinds_agree(names, format)
        groups = _pair_by_name(names, format)
    paired = {name for group in groups for name in group}
    sources = [Source(min(group), tuple(group), format, options, group) for group in groups]
    sources += [Source(name, (name,), format, options) for name in names if name not in paired]
    order = {name: position for position, name in enumerate(names)}
    return sorted(sources, key=lambda source: order[source.name])


def _data_files(names: list[str], format: Format | None) -> list[str]:
    if len(names) == 1:  # it was asked for by name
        return names
    kept = [name for name in names if not (is_hidden(name) or _ABOUT_THE_DATA.search(name))]
    if format in MEDIA and any(kind_by_name(name) == format for name in kept):
        kept = [name for name in kept if kind_by_name(name) in (format, *ARCHIVES)]
    if skipped := sorted(name for name in set(names) - set(kept) if not is_hidden(name)):
        more = f" and {len(skipped) - 3:,} more" if len(skipped) > 3 else ""
        log.info("Not read as data: %s%s.", ", ".join(skipped[:3]), more)
    return kept


def _check_kinds_agree(names: list[str], format: Format | None) -> None:
    if format is not None:
        return
    examples = {kind_by_name(name): name for name in reversed(names)}
    media = [kind for kind in MEDIA if kind in examples]
    tables = [name for kind, name in examples.items() if kind not in (None, *MEDIA, *ARCHIVES)]
    if media and tables:
        raise Error(
            f"{examples[media[0]]} and {tables[0]} are in one source, but would give unrelated "
            f"rows. Set `format: {media[0]}` to read only the {media[0]} files, set `format: coco` "
            "for COCO annotations, or narrow `url` or options.members."
        )
    if "text" in examples and (others := [name for name in tables if name != examples["text"]]):
        log.warning(
            "%s is read as rows of plain text, beside the rows of %s. If it is not data, leave it "
            "out with a glob in `url` or with options.members.", examples["text"], others[0],
        )  # fmt: skip


def _pair_by_role(roles: dict[str, str]) -> list[dict[str, str]]:
    by_role: dict[str, list[str]] = defaultdict(list)
    for name, role in roles.items():
        by_role[role].append(name)
    if not by_role:
        return []
    (first_role, first), *others = sorted(by_role.items())
    for role, names in others:
        if len(names) != len(first):
            raise Error(
                f"files.{first_role} matches {len(first)} files ({first[0]}, ...) but files.{role} "
                f"matches {len(names)} ({names[0]}, ...). Each file needs one partner: add what "
                "is missing, or correct the patterns."
            )
    keyed = {role: _by_varying_part(names) for role, names in sorted(by_role.items())}
    for role, _ in others:
        if alone := sorted(keyed[first_role].keys() - keyed[role].keys()):
            raise Error(
                f"{keyed[first_role][alone[0]]} has no partner under files.{role}. Paired names "
                "must agree where they vary, as x_07.npy and y_07.npy do. Rename the files, or "
                "give each pair an entry of its own."
            )
    return [{keyed[role][key]: role for role in keyed} for key in keyed[first_role]]


def _by_varying_part(names: list[str]) -> dict[str, str]:
    start = _shared_length(names)
    end = _shared_length([name[start:][::-1] for name in names])
    return {name[start : len(name) - end]: name for name in names}


def _shared_length(names: list[str]) -> int:
    first, last = min(names), max(names)
    return next((i for i, letter in enumerate(first) if letter != last[i]), len(first))


def _pair_by_name(names: list[str], format: Format | None) -> list[dict[str, str]]:
    """Arrays named like x_0.npy and y_0.npy, or as MNIST's are, are columns of the same rows."""
    arrays = {
        re.sub(r"idx\d", "idx", without_compression(name).lower()): name
        for name in names
        if (format or kind_by_name(name)) in ("npy", "pt", "idx")
    }
    by_partner: dict[str, dict[str, str]] = {}
    for key, name in sorted(arrays.items()):
        for match, answer in product(_SAMPLES.finditer(key), _ANSWERS):
            words = match[0], answer
            partner = arrays.get(key[: match.start()] + answer + key[match.end() :])
            if partner:
                roles = _IDX_ROLES if (format or kind_by_name(name)) == "idx" else words
                by_partner.setdefault(partner, {partner: roles[1]})[name] = roles[0]
                break
    groups = [dict(sorted(group.items())) for group in by_partner.values()]
    uses = Counter(name for group in groups for name in group)
    if groups and (odd := [name for name in arrays.values() if uses[name] != 1]):
        raise Error(
            f"{' and '.join(groups[0])} are read as columns of the same rows, but {odd[0]} has no "
            "clear partner. Add one, leave the file out, or name each column's files under `files`."
        )
    answers = [name for key, name in arrays.items() if _NAMES_ANSWERS.search(key)]
    if not groups and 0 < len(answers) < len(arrays):
        other = min(set(arrays.values()) - set(answers))
        raise Error(
            f"{answers[0]} looks like the labels of {other}, but would be read as more rows. Name "
            "each column's files under `files`; if they are more rows, give each its own entry."
        )
    return groups
