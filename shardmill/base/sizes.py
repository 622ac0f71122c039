"""Byte counts as people write them."""

import re

_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", start=1):
    _UNITS |= {f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power}


def parse_size(size: object) -> int:
    """Bytes in `64MB`, `1.5 GiB` or a plain count. Raises ValueError on anything else."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*([a-z]*)", str(size).strip().lower())
    if (
        not match
        or match[2] not in _UNITS
        or (count := int(float(match[1]) * _UNITS[match[2]])) < 1
    ):
        raise ValueError(f"{size!r} is not a size. Write one such as 64MB, 1.5GB or 512MiB.")
    return count


def format_size(count: float) -> str:
    for unit, factor in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count:.0f} B"
