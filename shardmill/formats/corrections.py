"""A number for each part of the build that shapes rows.

Raise one when the same input comes to give another result. A generation records the numbers of the
parts that it used, and the next refresh builds it again if any has moved since.
tests/formats/test_corrections.py pins each part's results beside its number.
"""

from collections.abc import Iterable, Mapping

PLAIN_LAYOUT = "layout: plain"
REASONS = "reasons"
TOKENIZER = "tokenizer"
WIDE_BLOCKS = "wide blocks"

CORRECTIONS = {
    # In every generation: which files form a source, plain and inferred types, order and blocks.
    "grouping": 1,
    "types": 0,
    "shuffle": 0,
    # In a generation that has an entry with this option. Release 0.2.0 did not record it.
    PLAIN_LAYOUT: 1,
    # In a generation of many columns. One from 0.2.0 lacks it, and is kept, as its rows are right.
    WIDE_BLOCKS: 1,
    # Readers, by format.
    "arrow": 1,
    "audio": 1,
    "bytes": 0,
    "cifar": 0,
    "coco": 2,
    "csv": 2,
    "idx": 0,
    "image": 1,
    "json": 2,
    "jsonl": 1,
    "npy": 0,
    "npz": 0,
    "parquet": 1,
    "pt": 0,
    "tar": 1,
    "text": 2,
    "tsv": 2,
    "webdataset": 2,
    "xlsx": 0,
    "zip": 2,
    # Conversions, by the column's type. A type without a line has the number 0.
    "type: audio": 1,
    "type: bytes": 0,
    "type: chat": 1,
    "type: image": 1,
    "type: json": 0,
    "type: label": 1,
    "type: number": 0,
    "type: sequence": 0,
    "type: tensor": 0,
    "type: text": 2,
    # In a generation with a trained or pretrained tokenizer: the special tokens typed in a text.
    TOKENIZER: 1,
    # Under `rows`. Each step there has its number in its own class.
    "holdout": 2,
    # In a generation that has bad records: the wording of its quarantine.jsonl.
    REASONS: 0,
}
IN_EVERY_GENERATION = ("grouping", "types", "shuffle")


def numbers_of(parts: Iterable[str], steps: Mapping[str, int]) -> dict[str, int]:
    """Returns what a generation records: the numbers of its parts, and of those that all use."""
    current = {**CORRECTIONS, **steps}
    return {part: current.get(part, 0) for part in sorted({*parts, *IN_EVERY_GENERATION})}


def corrected_since(numbers: Mapping[str, int], steps: Mapping[str, int]) -> list[str]:
    """The parts that have been corrected since they had these numbers."""
    current = {**CORRECTIONS, **steps}
    return [part for part, number in numbers.items() if current.get(part, 0) > number]
