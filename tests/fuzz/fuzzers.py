"""Every fuzzer, by name."""

from random import Random

from tests.fuzz import arrays, stored, text

_ALL = (
    *(text.csv_records, text.csv_dialects, text.csv_appends),
    *(text.json_lines, text.json_arrays, text.json_appends),
    *(arrays.idx, arrays.cifar, stored.blocks, stored.index_files),
)
FUZZERS = {fuzzer.__name__: fuzzer for fuzzer in _ALL}


def run_case(name, number, folder):
    """What became of the input: it was read, had bad records, or was refused."""
    return FUZZERS[name](Random(f"{name}:{number}"), folder)
