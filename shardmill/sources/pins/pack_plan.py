"""Which files are kept in packs, and which of them share one.

Packs follow from the files' generations, names and sizes alone, so every copy of a project makes
the same ones. New files form a generation, and so get packs of their own.
"""

from collections.abc import Iterator, Mapping

import xxhash

from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.plan import SourcePlan

LEAST_FILES = 1000  # of an entry
SMALL_BYTES = 1_000_000
# A pack ends after about this weight, which is that of 1,000 tiny files or of 32 large ones.
USUAL_WEIGHT = 32_000_000
USUAL_FILES = 1000


def files_to_pack(
    plan: SourcePlan, placed: PlacedEntry, files: list[NeededFile]
) -> list[NeededFile]:
    """Choose the files of an entry that are to lie in packs."""
    if len(files) < LEAST_FILES or _stays_loose(plan, placed, files):
        return []
    return [f for f in files if f.size is not None and f.size < SMALL_BYTES and not f.piece]


def _stays_loose(plan: SourcePlan, placed: PlacedEntry, files: list[NeededFile]) -> bool:
    """Whether the entry is pinned so without packs. An upgrade alone must not change the lock."""
    last = plan.last_lock.entry(placed.split, placed.source)
    if last is None or last.packs or plan.force:
        return False
    return {(p.address, p.size) for p in last.files} == {(f.address, f.size) for f in files}


def cut_into_packs(sizes: Mapping[str, int], generations: Mapping[str, int]) -> Iterator[list[str]]:
    """Group the names in `sizes` into packs, in the order that the lock gives them.

    A hash of each name decides whether a pack ends there, so that a change to one file leaves the
    ends of the other packs where they are. No pack has over twice the usual weight.
    """
    pack: list[str] = []
    total, ends = 0, False
    for name in sorted(sizes, key=lambda name: (generations[name], name)):
        weight = sizes[name] + USUAL_WEIGHT // USUAL_FILES
        is_full = total + weight > 2 * USUAL_WEIGHT
        if pack and (ends or is_full or generations[name] != generations[pack[0]]):
            yield pack
            pack, total = [], 0
        pack.append(name)
        total += weight
        ends = xxhash.xxh3_64_intdigest(name.encode()) % USUAL_WEIGHT < weight
    if pack:
        yield pack
