"""The result of a plan of the sources: the next lock, and how it came about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.formats.sources_lock import SourcesLock
from shardmill.sources.generators.code_changes import with_code
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.pins.generations import Compaction
from shardmill.sources.pins.next_lock import ArrangedEntry, PlannedPack, arrange, next_lock
from shardmill.sources.plan import Listing, SourcePlan


@dataclass(frozen=True)
class Pinning:
    """The lock that a plan leads to. It is not saved yet."""

    plan: SourcePlan
    lock: SourcesLock
    listing: Listing  # the plan's, with the pieces of growing files and the generators' files
    downloads: Mapping[NeededFile, Content]  # what was downloaded or, in a forecast, would be


def arranged(
    plan: SourcePlan, listing: Listing, loose: Mapping[NeededFile, Content]
) -> list[ArrangedEntry]:
    """Name the listed files, and deal them into generations and, unless `loose`, into packs."""
    _require_files_in_each_split(plan, listing)
    cap = plan.params.shuffle.generation_size
    return arrange(plan.last_lock, listing, loose, _compaction(plan), cap)


def pin(
    plan: SourcePlan,
    entries: Sequence[ArrangedEntry],
    contents: Mapping[NeededFile, Content],
    addresses: Mapping[PlannedPack, str],
    downloads: Mapping[NeededFile, Content],
) -> Pinning:
    """Make the next lock from the content of each file and the address of each pack."""
    lock = next_lock(plan.last_lock, entries, contents, addresses)
    lock = with_code(plan.project, plan.params, plan.last_lock, lock, again=plan.reruns_generators)
    listing = [(entry.placed, list(entry.files.values())) for entry in entries]
    return Pinning(plan, lock, listing, downloads)


def _compaction(plan: SourcePlan) -> Compaction:
    if plan.update is None:
        return "none"
    return "all" if plan.update.compact else "automatic"


def _require_files_in_each_split(plan: SourcePlan, listing: Listing) -> None:
    """Refuse a split without files. Only a refresh, which has a gate for it, may empty one."""
    last, filled = plan.last_lock, {placed.split for placed, files in listing if files}
    for split in sorted(plan.params.sources.keys() - filled):
        if split not in last.splits or (not plan.is_update and any(last.pins(split))):
            raise Error(
                f"params.yaml: sources.{split} has no files. Add some to its folder, or name "
                "another source."
            )
