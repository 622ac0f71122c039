"""A user's Python generator as a source: its rows become Arrow files, pinned like downloads."""

import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from shardmill.base.digests import hash_file
from shardmill.base.errors import Error
from shardmill.content.store import Store
from shardmill.jobs.user_code import describe_failure, imported
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.plan import SourcePlan


def generate(obtainer: Obtainer, placed: PlacedEntry) -> dict[NeededFile, Content]:
    """The generator's files, in the store. It runs in an update, or if they are not at hand."""
    pinned = _pinned_files(obtainer.plan, placed)
    if pinned is not None:
        found = {file: content for file in pinned if (content := obtainer.nearby(file))}
        if len(found) == len(pinned):
            return found
    made = _make_files(obtainer.plan, placed, obtainer.store)
    if pinned is not None and [*made.values()] != [*pinned.values()]:
        raise Error(
            f"{placed.place}: {_address(placed)} no longer gives the rows that were pinned. Run "
            "`dvc pull` to build the pinned content (with a dropped column, that needs "
            "gates.allow_pushing_dropped), or `shardmill refresh` to take the new."
        )
    return made


def forecast_generated(plan: SourcePlan, placed: PlacedEntry) -> dict[NeededFile, Content]:
    """The files that `generate` would give. If the generator must run, they are thrown away."""
    if (pinned := _pinned_files(plan, placed)) is not None:
        return pinned
    with tempfile.TemporaryDirectory() as folder:
        return _make_files(plan, placed, Store(Path(folder)))


def _address(placed: PlacedEntry) -> str:
    return f"generator {placed.entry.generator}"


def _pinned_files(plan: SourcePlan, placed: PlacedEntry) -> dict[NeededFile, Content] | None:
    """The files in the last lock, or None if the plan is to run the generator anyway."""
    pinned = plan.last_lock.entry(placed.split, placed.source)
    if pinned is None or plan.reruns_generators:
        return None
    needed = partial(NeededFile, placed.split, placed.entry, None, address=_address(placed))
    files = {}
    for pin in pinned.files:
        file = needed(pin.name.removeprefix(pinned.prefix), pin=pin, rows=pin.rows)
        files[file] = Content.pinned(pin)
    return files


def _make_files(plan: SourcePlan, placed: PlacedEntry, store: Store) -> dict[NeededFile, Content]:
    """Run the generator, and name the files that it fills."""
    address, last = _address(placed), plan.last_lock.entry(placed.split, placed.source)
    # Files end where they ended before, so that those whose rows are the same keep their bytes.
    ends = set(accumulate(pin.rows or 0 for pin in last.files)) if last else set()
    try:
        made = _run(placed, plan.project.root.absolute(), store, ends)
    except Error as error:
        raise Error(f"{placed.place}: {address} {error}") from None
    needed = partial(NeededFile, placed.split, placed.entry, None, address=address)
    stem = address.rpartition(":")[2].lstrip("_") or "rows"
    return {
        needed(f"{stem}-{number:05}.arrow", rows=rows): content
        for number, (content, rows) in enumerate(made)
    }


def _run(
    placed: PlacedEntry, root: Path, store: Store, ends: set[int]
) -> list[tuple[Content, int]]:
    """Run the generator into the store. Returns each file, and its number of rows."""
    from shardmill.sources.generators.generated import to_batches, write_file

    entry = placed.entry
    with imported(root, entry.generator or "") as function:
        batches = to_batches(_guarded(lambda: function(**entry.args)), entry.rows, ends)
        made, count = [], 0
        first = next(batches, None)
        while first is not None:
            with store.incoming() as path:
                room = min((end - count for end in ends if end > count), default=math.inf)
                rows, first = write_file(path, first, batches, room)
                hasher = hash_file(path, with_md5=True)
                store.admit(path, hasher.md5)
            made.append((Content.hashed(hasher), rows))
            count += rows
        return made


def _guarded(call: Callable[[], Any]) -> Iterator[object]:
    try:
        result = call()
        yield from [result] if hasattr(result, "num_rows") else result  # one Arrow table
    except (Exception, SystemExit) as error:
        raise Error(f"failed: {describe_failure(error)}. Nothing was pinned.") from None
