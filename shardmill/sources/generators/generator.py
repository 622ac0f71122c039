"""A user's Python generator as a source: its rows become Arrow files, pinned like downloads."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from shardmill.base.digests import hash_file
from shardmill.base.errors import Error
from shardmill.jobs.user_code import describe_failure, imported
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.keeping.store import Content, Store
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry


def generate(
    placed: PlacedEntry, obtainer: Obtainer, *, again: bool, dry_run: bool
) -> dict[NeededFile, Content]:
    """The generator's files. It runs only if asked `again`, unpinned, or its files are lost."""
    entry, address = placed.entry, f"generator {placed.entry.generator}"
    needed = partial(NeededFile, placed.split, entry, None, address=address)
    last = obtainer.lock.entry(placed.split, placed.source)
    if pinned := None if again else last:
        pins = {
            needed(p.name.removeprefix(pinned.prefix), pin=p, rows=p.rows): p for p in pinned.files
        }
        if dry_run or all(map(obtainer.nearby, pins)):
            return {want: Content(pin.digest, pin.size) for want, pin in pins.items()}
    # Files end where they ended before, so that those whose rows are the same keep their bytes.
    cuts = set(accumulate(pin.rows or 0 for pin in last.files)) if last else set()
    with ExitStack() as stack:
        store = obtainer.store
        if dry_run:
            store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            store.prepare()
        try:
            made = _run(placed, obtainer.project.root.absolute(), store, cuts)
        except Error as error:
            raise Error(f"{placed.place}: {address} {error}") from None
    if pinned and [c.digest for c, _ in made] != [pin.digest for pin in pinned.files]:
        raise Error(
            f"{placed.place}: {address} no longer gives the rows that were pinned. Run "
            "`dvc pull` to build the pinned content (with a dropped column, that needs "
            "gates.allow_pushing_dropped), or `shardmill refresh` to take the new."
        )
    stem = address.rpartition(":")[2].lstrip("_") or "rows"
    return {
        needed(f"{stem}-{number:05}.arrow", rows=rows): content
        for number, (content, rows) in enumerate(made)
    }


def _run(
    placed: PlacedEntry, root: Path, store: Store, cuts: set[int]
) -> list[tuple[Content, int]]:
    """Each file, and its number of rows."""
    from shardmill.sources.generators.generated import to_batches, write_file

    entry = placed.entry
    with imported(root, entry.generator or "") as function:
        batches = to_batches(_guarded(lambda: function(**entry.args)), entry.rows, cuts)
        made, count = [], 0
        first = next(batches, None)
        while first is not None:
            with store.incoming() as path:
                room = min((cut - count for cut in cuts if cut > count), default=math.inf)
                rows, first = write_file(path, first, batches, room)
                hasher = hash_file(path, with_md5=True)
                if not store.has(hasher.digest()):
                    store.admit(path, hasher.digest(), hasher.md5)
            made.append((Content(hasher.digest(), hasher.size), rows))
            count += rows
        return made


def _guarded(call: Callable[[], Any]) -> Iterator[object]:
    try:
        result = call()
        yield from [result] if hasattr(result, "num_rows") else result  # one Arrow table
    except (Exception, SystemExit) as error:
        raise Error(f"failed: {describe_failure(error)}. Nothing was pinned.") from None
