"""The text of records that releases up to 0.2.0 stored in reasons for quarantine and warnings."""

import re

from shardmill.formats.corrections import REASONS
from shardmill.formats.manifest import Generation

_REPR = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# The warnings that quoted a cell, with what they say today in its place.
_QUOTING = {
    rf"(stays text because of) {_REPR} \((.*)\)(\. Declare it)": r"\1 the cell in \2\3",
    rf"(could name the columns), starting {_REPR}": r"\1",
    r"(by their base names, as .*? is) for .*(\. If those are the files meant)": r"\1\2",
}


def may_quote_records(generation: Generation) -> bool:
    """Whether its quarantine.jsonl is from a release whose reasons could hold a record's text."""
    built = generation.built_from
    return bool(generation.quarantined) and not (built and REASONS in built.corrections)


def without_cells(warning: str) -> str:
    """Rewords a stored warning as this release would, without the text of any cell."""
    for pattern, words in _QUOTING.items():
        warning = re.sub(pattern, words, warning)
    return warning
