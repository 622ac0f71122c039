"""Small files that are the parts of one row: WebDataset's, and captions or masks beside images."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.layouts.file_set import FileSet, nfc
from shardmill.readers.layouts.kinds import ARCHIVES, LABEL_SUFFIXES, MEDIA, TABLES, kind_by_name
from shardmill.readers.reading import Source

Samples = dict[str, dict[str, str]]  # by key, each file with what follows the key in its name

_FEW_SAMPLES = 8
_WHOLE = (*TABLES, "idx")  # never a part of one row
_INPUT_WORDS = r"images?|imgs?|jpegimages|photos?|frames|rgb|inputs?|wavs?\d*|audios?|clips?"
_ANSWER_WORDS = (
    r"masks?|labels?|annotations?|segmentations?|segmentationclass|segmentationobject|seg|gt"
    r"|groundtruth|depths?|trimaps?|targets?|captions?|transcripts?|txt"
)
_ANSWER = re.compile(rf"(?<![^/_ -])({_ANSWER_WORDS})(?=[/_ -]|$)", re.IGNORECASE)
_INPUT = re.compile(rf"(?<![^/_ -])({_INPUT_WORDS})(?=[/_ -]|$)", re.IGNORECASE)


def find_samples(files: FileSet, names: list[str], notes: Sequence[str]) -> list[Source] | None:
    """Returns a source for each sample, or None if the files are not samples.

    `notes` are files such as license.txt, which are parts only where a sample has their name.
    """
    kinds = set(map(kind_by_name, names))
    has_media = bool(kinds & set(MEDIA)) or any(_suffix(n).lower() in LABEL_SUFFIXES for n in names)
    if not _may_be_samples(files, kinds, has_media):
        return None
    samples = _group(files, names, kinds, has_media)
    if samples is None:
        return None
    for key, parts in _by_first_dot(notes).items():
        if key in samples:
            samples[key] = dict(sorted((samples[key] | parts).items()))
    if has_media and files.format != "webdataset":
        samples = _without_strays(files, samples)
    return _sources(files, samples)


def _may_be_samples(files: FileSet, kinds: Set[str | None], has_media: bool) -> bool:
    """Whether the entry's keys and its kinds of file allow samples, whatever the files' names."""
    if kinds & set(ARCHIVES):
        return False
    # Loose files such as 0.npy and 0.txt more likely hold many rows each, and 0.bin may be a tar.
    are_small = files.is_archive or has_media
    if files.format == "webdataset":
        return are_small or bool(kinds - {None})
    if files.format or files.is_plain:
        return False
    return are_small and kinds.isdisjoint(_WHOLE)


def _group(
    files: FileSet, names: list[str], kinds: Set[str | None], has_media: bool
) -> Samples | None:
    """Groups files by key, or else by the words in their paths. Returns None if neither fits."""
    is_told = files.format == "webdataset"
    # Files of one suffix share no key, and a folder of classes may hold a million.
    has_keys = is_told or len({name.rpartition("/")[2].partition(".")[2] for name in names}) > 1
    samples = _by_key(names) if has_keys else {}
    if _are_samples(samples):
        return samples if has_media or is_told or _is_series(samples, kinds) else None
    if has_media and (by_words := _by_words(files, names)):
        return by_words
    return samples if is_told else None


def _is_series(samples: Samples, kinds: Set[str | None]) -> bool:
    """Whether an archive's groups without media are many, or numbered as the end of a series is.

    A few other pairs, such as train.npy and train.txt, more likely hold many rows each.
    """
    if len(samples) > _FEW_SAMPLES:
        return True
    return not kinds <= {"text", "json"} and all(re.search(r"\d", key) for key in samples)


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1][1:]


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _keys(name: str) -> list[str]:
    """Returns the keys that a file could have: its name up to each dot, from the first on."""
    start = name.rfind("/") + 1
    return [name[: match.start() + start] for match in re.finditer(r"\.", name[start:])] or [name]


def _grouped(keyed: Iterable[tuple[str, str]]) -> Samples:
    """Makes samples of pairs of a key and a file's name."""
    samples: Samples = defaultdict(dict)
    spelling: dict[str, str] = {}
    for key, name in keyed:
        samples[spelling.setdefault(nfc(key), key)][name] = name[len(key) + 1 :]
    return dict(samples)


def _by_first_dot(names: Sequence[str]) -> Samples:
    return _grouped((_keys(name)[0], name) for name in names)


def _by_key(names: Sequence[str]) -> Samples:
    """Groups files by key, which ends at the first dot unless keys show dots of their own."""
    keys = {name: _keys(name) for name in names}
    if all(len(found) == 1 for found in keys.values()):
        return _by_first_dot(names)
    uses = Counter(key for found in keys.values() for key in found)
    # In a.b.jpg, a.b.cls and a.b.mask.png, the key is what precedes a lone suffix.
    shown = {found[-1] for found in keys.values() if uses[found[-1]] > 1}
    are_dotted = 2 * sum("." in posixpath.basename(key) for key in shown) > len(shown)
    plain = _by_first_dot(names)
    if not are_dotted and _density(plain) < 1 / 4 and not shown:
        return _grouped((found[-2:][0], name) for name, found in keys.items())
    return _grouped(
        (next((key for key in found if key in shown), found[-1 if are_dotted else 0]), name)
        for name, found in keys.items()
    )


def _density(samples: Samples) -> float:
    """Returns the share of cells that would be filled, with a column for each suffix."""
    suffixes = Counter(suffix for parts in samples.values() for suffix in parts.values())
    return suffixes.total() / max(1, len(samples) * len(suffixes))


def _are_samples(samples: Samples) -> bool:
    """Whether most have parts of different kinds, or the same few parts of one kind."""
    mixed = sum(len(set(map(kind_by_name, parts))) > 1 for parts in samples.values())
    if 2 * mixed > len(samples):
        return True
    several = [parts for parts in samples.values() if len(parts) > 1]
    suffixes = {suffix for parts in several for suffix in parts.values()}
    # Not cat.0.jpg and cat.1.jpg, and not two texts, which are files of many rows.
    are_parts = all(
        kind_by_name(f".{suffix}") in MEDIA and not re.match(r"\d+\.", suffix)
        for suffix in suffixes
    )
    return are_parts and 2 * len(several) > len(samples) and _density(samples) > 1 / 2


def _by_words(files: FileSet, names: list[str]) -> Samples | None:
    """Groups files by words in their paths: images/7.jpg has masks/7.png or 7_mask.png."""
    answers = {}  # each file that has a word such as "mask" in its path, with the last such word
    for name in names:
        if words := _ANSWER.findall(name.rpartition(".")[0]):
            answers[name] = words[-1]
    if not answers:
        return None
    inputs = defaultdict(list)
    for name in names:
        if name not in answers:
            inputs[_without_words(name)].append(name)
    samples = {
        _stem(found[0]): {name: _suffix(name) for name in found} for found in inputs.values()
    }
    paired, unsure = [], 0
    for name, word in answers.items():
        partner = inputs.get(_without_words(name), [name])[0]
        samples.setdefault(_stem(partner), {})[name] = _suffix_of_answer(name, word)
        if partner != name:
            paired.append((partner, name))
            unsure += _may_be_classes(partner, name, word)
    if 2 * len(paired) <= len(answers):
        return None
    is_doubtful = 2 * unsure > len(paired) or 10 * len(paired) < len(inputs)
    if is_doubtful and files.format != "webdataset":
        first, second = map(files.place, paired[0])
        raise Error(
            f"{first} and {second} could be parts of one row, or a row each. If they are parts, "
            "set `format: webdataset`; if not, set `format` to their kind, such as image."
        )
    return samples


def _suffix_of_answer(name: str, word: str) -> str:
    """Returns the suffix that WebDataset would give the part, as mask.png for masks/7.png."""
    word = word.lower()
    if kind_by_name(name) == "text" and not word.startswith(("label", "annot")):
        return _suffix(name)
    singular = re.sub(r"(?<!s)s$", "", word)
    return f"{singular}.{_suffix(name)}"


def _may_be_classes(first: str, second: str, word: str) -> bool:
    """Whether two files could as well be rows of two classes, as face/7.jpg and face_mask/7.jpg."""
    if _INPUT.search(_stem(first)) or _ANSWER.search(_stem(posixpath.basename(second))):
        return False
    return not word.lower().endswith("s") and _suffix(first) == _suffix(second)


def _without_words(name: str) -> tuple[str, ...]:
    rest = _INPUT.sub("", _ANSWER.sub("", nfc(_stem(name))))
    return tuple(filter(None, re.split(r"[/_ -]", rest)))


def _without_strays(files: FileSet, samples: Samples) -> Samples:
    """Leaves out files among images that go with none, such as lists of names, with a warning."""
    with_media = {k for k, parts in samples.items() if set(map(kind_by_name, parts)) & set(MEDIA)}
    folders = {posixpath.dirname(name) for key in with_media for name in samples[key]}
    strays = {
        key
        for key, parts in samples.items()
        if key not in with_media
        and (len(parts) == 1 or folders.isdisjoint(map(posixpath.dirname, parts)))
    }
    if not strays or not with_media:
        return samples
    warn(
        "strays",
        f"Passed over, as no image or recording has the same name: "
        f"{files.listed([name for key in strays for name in samples[key]])}. To read each as a "
        "row, set `format: webdataset`.",
    )
    return {key: parts for key, parts in samples.items() if key not in strays}


def _column(suffix: str) -> str:
    """Names a part's column for what precedes its last dot, as in 07.mask.png, or for its kind."""
    name, _, last = suffix.rpartition(".")
    kind = "label" if last.lower() in LABEL_SUFFIXES else kind_by_name(f".{last}")
    if kind in (*MEDIA, "label", "text"):
        return name or str(kind)
    if kind in ("json", "npy"):
        return name or last.lower()
    return suffix


def _sources(files: FileSet, samples: Samples) -> list[Source]:
    """Makes a source of each sample, with one choice of columns for all."""
    shapes = Counter(tuple(filter(None, parts.values())) for parts in samples.values())
    columns = {suffix: _column(suffix) for shape in shapes for suffix in shape}
    # Where parts usually share a name, as 07.jpg and 07.png do, each is named for its suffix.
    uses, clashes = Counter[str](), Counter[str]()
    for shape, count in shapes.items():
        for column, times in Counter(map(columns.get, shape)).items():
            uses[str(column)] += count
            clashes[str(column)] += count * (times > 1)
    for suffix, column in columns.items():
        if 2 * clashes[column] > uses[column]:
            columns[suffix] = suffix.lower().replace(".", "_")
    sources = []
    for key, parts in samples.items():
        if roles := {name: columns[suffix] for name, suffix in parts.items() if suffix}:
            first = next(iter(roles))
            key = key[len(first) - len(files.files[first].name) :]  # without the lock's prefix
            sources.append(files.source(*roles, roles=roles, join="sample", key=key))
    return sources
