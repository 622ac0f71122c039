"""Refusing to cut a recording beside its transcript, whose words it would no longer hold."""

import re
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.columns.convert import Recipe
from shardmill.compute.lists import is_listlike
from shardmill.kinds.kind import ColumnKind

_NAMED_AS_TRANSCRIPT = re.compile(
    r"(?i)(^|[\W_])(te?xt|transcript\w*|sentence|translation|words|phonemes)$"
)
# Two words, or a few characters of a script that is written without spaces.
_PHRASE = r"[\pL\pM]\pP*\s+\pP*\pL|[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{4}"
# Letters in the cases that prose has, which an id's seldom are.
_WORD = r"^[\s\pP]*(\pL[\p{Ll}\p{Lo}\p{Lm}\pM'’-]*|[\p{Lu}\pM'’-]+)[\s\pP]*$"
_NAMED_AS_LABEL = re.compile(r"(?i)(^|[\W_])(labels?|class|category)$")
_PATH = r"/|\.[A-Za-z0-9]{2,4}$"


def refuse_transcripts(
    name: str,
    arrays: Mapping[str, pa.Array],
    recipes: Mapping[str, Recipe],
    kinds: Mapping[str, ColumnKind],
) -> None:
    """Refuse to cut the audio in `name`, if a model would learn words that it cannot hear."""
    remedy = f"Set `overflow: drop` on {name!r} to leave such rows out, or raise max_length."
    others = sorted(arrays.keys() - {name})
    for other in others:
        if _is_transcript(other, recipes.get(other), recipes[name]):
            raise Error(
                f"columns.{name}.max_length would cut recordings, and their transcripts in "
                f"{other!r} would keep words that are no longer spoken. {remedy}"
            )
    # Where a label is the target, a single word is more likely a speaker's name or a language.
    has_label = any(kind.STORED_AS == "label" and not kind.drop for kind in kinds.values())
    labels = [other for other in others if other not in kinds and _NAMED_AS_LABEL.search(other)]
    for other in others:
        is_text = other not in kinds or kinds[other].STORED_AS == "text"
        if not is_text or other == "key":  # a sample's key is its files' name, without a suffix
            continue
        needs_phrase = bool(has_label or labels) and other not in kinds
        if any(_reads_as_speech(texts, needs_phrase) for texts in _texts_in(arrays[other])):
            raise Error(
                f"columns.{name}.max_length would cut recordings, and {other!r} seems to hold "
                f"their transcripts, which would keep words that are no longer spoken. {remedy} "
                f"If {other!r} describes the whole recording, declare it as label, bytes or json."
            )


def _is_transcript(name: str, recipe: Recipe | None, audio: Recipe) -> bool:
    """Whether a column is tokenized or named as a transcript. Other text may be a file's name."""
    if recipe is None:
        return bool(_NAMED_AS_TRANSCRIPT.search(name))
    params = recipe.params
    has_item_a_frame = params.STORED_AS == "sequence" and recipe.max_length == audio.max_length
    if params.drop or params.STORED_AS == "label" or has_item_a_frame:
        return False
    return bool(params.tokenizer or _NAMED_AS_TRANSCRIPT.search(name))


def _texts_in(array: pa.Array) -> Iterator[pa.Array]:
    """Give the texts of a column, and those of each field within it."""
    if array.type == pa.string():
        yield array.drop_null()
    elif is_listlike(array.type):
        yield from _texts_in(array.flatten())
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _texts_in(field)


def _reads_as_speech(texts: pa.Array, needs_phrase: bool) -> bool:
    """Whether a text has several words and is no file's path, or else most texts are one word."""
    phrases = texts.filter(pc.match_substring_regex(texts, _PHRASE))
    if pc.match_substring_regex(phrases, _PATH).false_count:
        return True
    filled = pc.not_equal(texts, "").true_count
    return not needs_phrase and 2 * pc.match_substring_regex(texts, _WORD).true_count > filled
