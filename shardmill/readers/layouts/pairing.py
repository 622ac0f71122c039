"""Finding the files that hold different columns of the same rows. `paired_rows` reads them."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice, product

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting, warn
from shardmill.readers.dispatch import read_file
from shardmill.readers.layouts.file_set import KEEP_EVERY_FILE, FileSet, nfc
from shardmill.readers.layouts.kinds import ARCHIVES, MEDIA, kind_by_name, without_compression
from shardmill.readers.reading import Chunk, Reading, Source

_SAMPLES = re.compile(r"(?<![a-z])(x|data|images?|features?|inputs?)(?![a-z])")
_ANSWERS = ("y", "labels", "label", "targets", "target")
_NAMES_ANSWERS = re.compile(r"(?<![a-z])(labels?|targets?)(?![a-z])|(?<![a-z\d])y(?![a-z\d])")
_ANSWER_WORD = re.compile(r"(?<![a-z])(labels?|targets?|tags|tgt|trg)(?![a-z])")
_LANGUAGE = re.compile(r"(?<=\.)[a-z]{2}$")
_IDX_ROLES = ("image", "label")
_ARRAYS = ("npy", "pt", "idx")
_PAIRS_LOOKED_AT = 8
_AS_COLUMNS = "If they hold columns of the same rows, name each under `files`"


def pair_by_role(files: FileSet, names: list[str]) -> list[Source]:
    """Pairs the files under each key of `files`, by the part of their names that varies."""
    by_role: dict[str, list[str]] = defaultdict(list)
    for name in names:
        by_role[files.roles[name]].append(name)
    tables = [name for name in names if kind_by_name(name) not in (*MEDIA, *ARCHIVES)]
    if len(tables) == 1 and len(names) > len(by_role) > 1 and tables in by_role.values():
        roles = {name: files.roles[name] for name in names}
        # The one table may name all the other files.
        return [files.source(tables[0], *names, roles=roles, join="position")]
    (first_role, first), *others = sorted(by_role.items())
    for role, own in others:
        if len(own) != len(first):
            raise Error(
                f"files.{first_role} matches {len(first)} files ({first[0]}, ...) but files.{role} "
                f"matches {len(own)} ({own[0]}, ...). Each file needs one partner: add what "
                "is missing, or correct the patterns."
            )
    keyed = {role: by_varying_part(own) for role, own in sorted(by_role.items())}
    for role, _ in others:
        if alone := sorted(keyed[first_role].keys() - keyed[role].keys()):
            raise Error(
                f"{keyed[first_role][alone[0]]} has no partner under files.{role}. Paired names "
                "must agree where they vary, as x_07.npy and y_07.npy do. Rename the files, or "
                "give each pair an entry of its own."
            )
    return [_paired(files, {keyed[role][key]: role for role in keyed}) for key in keyed[first_role]]


def _paired(files: FileSet, roles: dict[str, str]) -> Source:
    return files.source(min(roles), *roles, roles=roles, join="position")


def by_varying_part(names: list[str]) -> dict[str, str]:
    """Keys each name by what is left without the start and the end that all share."""
    plain = [nfc(without_compression(name)) for name in names]
    plain = plain if len(set(plain)) == len(plain) else names
    start = _shared_length(plain)
    end = _shared_length([name[start:][::-1] for name in plain])
    return {key[start : len(key) - end]: name for key, name in zip(plain, names, strict=True)}


def _shared_length(names: list[str]) -> int:
    first, last = min(names), max(names)
    return next((i for i, letter in enumerate(first) if letter != last[i]), len(first))


def pair_by_name(files: FileSet, names: list[str]) -> list[Source]:
    """Pairs arrays that are named like x_0.npy and y_0.npy, or as MNIST's files are."""
    names = [name for name in names if files.kind(name) in _ARRAYS]
    arrays = {re.sub(r"idx\d", "idx", nfc(without_compression(n)).lower()): n for n in names}
    by_partner: dict[str, dict[str, str]] = {}
    for key, name in sorted(arrays.items()):
        for other, words in _partners(key):
            if partner := arrays.get(other):
                roles = _IDX_ROLES if files.kind(name) == "idx" else words
                by_partner.setdefault(partner, {partner: roles[1]})[name] = roles[0]
                break
    groups = [dict(sorted(group.items())) for group in by_partner.values()]
    if groups:
        _refuse_unpaired(names, groups)
    else:
        _refuse_lone_labels(arrays)
    return [_paired(files, group) for group in groups]


def _refuse_unpaired(names: list[str], groups: list[dict[str, str]]) -> None:
    """Refuses an array that is in no group, or in several, where others are paired."""
    uses = Counter(name for group in groups for name in group)
    if odd := [name for name in names if uses[name] != 1]:
        raise Error(
            f"{' and '.join(groups[0])} are read as columns of the same rows, but {odd[0]} has no "
            "clear partner. Add one, leave the file out, or name each column's files under `files`."
        )


def _refuse_lone_labels(arrays: dict[str, str]) -> None:
    """Refuses an array that is named like labels, among others that it was not paired with."""
    answers = [name for key, name in arrays.items() if _NAMES_ANSWERS.search(key)]
    if 0 < len(answers) < len(arrays):
        other = min(set(arrays.values()) - set(answers))
        raise Error(
            f"{answers[0]} looks like the labels of {other}, but would be read as more rows. Name "
            "each column's files under `files`; if they are more rows, give each its own entry."
        )


def _partners(key: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each name that the labels of this file could have, with the two words that differ."""
    for match, answer in product(_SAMPLES.finditer(key), _ANSWERS):
        yield key[: match.start()] + answer + key[match.end() :], (match[0], answer)


def check_unpaired(files: FileSet, names: list[str]) -> None:
    """Refuses or warns of files that will each give rows, but seem to belong together."""
    names = [name for name in names if files.kind(name) not in (None, *MEDIA, *ARCHIVES)]
    texts = [name for name in names if files.kind(name) == "text"]
    for first, second in islice(_namesakes(names), _PAIRS_LOOKED_AT):
        both = f"{files.place(first)} and {files.place(second)}"
        are_text = files.kind(first) == files.kind(second) == "text"
        if not are_text and _columns_differ(files, first, second):
            raise Error(
                f"{both} are named alike but have different columns, and would be read as more "
                f"rows. {_AS_COLUMNS}; if they are one row, set `format: webdataset`; if one is "
                f"not data, narrow `url`. {KEEP_EVERY_FILE}"
            )
        if are_text or _stem(first) == _stem(second):
            warn(
                "files named alike",
                f"{both} are named alike, and each gives rows of its own. {_AS_COLUMNS}; if one "
                f"is a copy of the other, narrow `url`. {KEEP_EVERY_FILE}",
            )
    if texts and len(texts) < len(names):
        table = next(name for name in names if files.kind(name) != "text")
        warn(
            "text beside tables",
            f"{files.place(texts[0])} is read as rows of plain text, beside the rows of "
            f"{files.place(table)}. If it is not data, leave it out with a glob in `url` or with "
            "options.members.",
        )


def _stem(name: str) -> str:
    stem, suffix = posixpath.splitext(nfc(without_compression(name)).lower())
    return stem + suffix if suffix[1:].isdigit() else stem  # log.1 and log.2 are a series


def _namesakes(names: list[str]) -> Iterator[tuple[str, str]]:
    """Yields pairs named alike: train.de and train.en, x.csv and y.csv, a.csv and a_labels.csv."""
    by_stem: dict[str, str] = {}
    for name in names:
        other = by_stem.setdefault(_stem(name), name)
        if other != name and nfc(without_compression(other)) != nfc(without_compression(name)):
            yield other, name
    for stem, name in by_stem.items():
        yield from ((name, by_stem[other]) for other, _ in _partners(stem) if other in by_stem)
    words = ((stem, _ANSWER_WORD.search(stem) or _LANGUAGE.search(stem)) for stem in by_stem)
    for stem, word in islice(((stem, word) for stem, word in words if word), _PAIRS_LOOKED_AT):
        before, after = stem[: word.start()], stem[word.end() :]
        alike = re.compile(f"{re.escape(before)}[a-z]+{re.escape(after)}")
        for other in by_stem:
            if other != stem and (alike.fullmatch(other) or other == before[:-1] + after):
                yield by_stem[min(other, stem)], by_stem[max(other, stem)]
                break


def _columns_differ(files: FileSet, *names: str) -> bool:
    """Whether the files share so few columns that they cannot be rows of one table."""
    found = set()
    for name in filter(files.can_open, names):
        reading = Reading(files.source(name, has_partner=True), {}, {}, 1 << 16, files.scratch)
        with collecting():  # the build reads the file again, and says then what there is to say
            chunks = (r for r in read_file(files.files[name], reading, 0) if isinstance(r, Chunk))
            if chunk := next(chunks, None):
                found.add(frozenset(map(str.lower, chunk.rows.schema.names)))
    if len(found) < 2:
        return False
    # JSON's rows may lack some fields, but the labels of other rows share no more than an id.
    shared, fewest = len(frozenset.intersection(*found)), min(map(len, found))
    return shared < max(2, fewest // 2 + 1)
