"""A user's Python generator as a source: its rows become Arrow files, pinned like downloads."""

import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from shardmill.base.digests import hash_file
from shardmill.base.errors import Error, suggest
from shardmill.base.git import redact
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.keeping.store import Content, Store
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry


def generate(
    placed: PlacedEntry, obtainer: Obtainer, *, again: bool, dry_run: bool
) -> dict[NeededFile, Content]:
    """The generator's files. It runs only if asked `again`, unpinned, or its files are lost."""
    entry, address = placed.entry, f"generator {placed.entry.generator}"
    pinned = None if again else obtainer.lock.entry(placed.split, placed.source)
    if pinned:
        pins = {
            NeededFile(placed.split, entry, None, p.name.removeprefix(pinned.prefix), address, p): p
            for p in pinned.files
        }
        if dry_run or all(map(obtainer.nearby, pins)):
            return {want: Content(pin.digest, pin.size) for want, pin in pins.items()}
    with ExitStack() as stack:
        store = obtainer.store
        if dry_run:
            store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            store.prepare()
        try:
            contents = _run(placed, obtainer.project.root.absolute(), store)
        except Error as error:
            raise Error(f"{placed.place}: {address} {error}") from None
    if pinned and [c.digest for c in contents] != [pin.digest for pin in pinned.files]:
        raise Error(
            f"{placed.place}: {address} no longer gives the rows that were pinned. Run "
            "`dvc pull` to build the pinned content, or `shardmill refresh` to take the new."
        )
    stem = address.rpartition(":")[2].lstrip("_") or "rows"
    return {
        NeededFile(placed.split, entry, None, f"{stem}-{number:05}.arrow", address): content
        for number, content in enumerate(contents)
    }


def _run(placed: PlacedEntry, root: Path, store: Store) -> list[Content]:
    from shardmill.sources.generators.generated import to_batches, write_file

    entry = placed.entry
    with _imported(entry.generator or "", root) as function:
        batches = to_batches(_guarded(lambda: function(**entry.args)), entry.rows)
        contents = []
        first = next(batches, None)
        while first is not None:
            with store.incoming() as path:
                first = write_file(path, first, batches)
                hasher = hash_file(path)
                if not store.has(hasher.digest()):
                    store.admit(path, hasher.digest())
            contents.append(Content(hasher.digest(), hasher.size))
        return contents


@contextmanager
def _imported(name: str, root: Path) -> Iterator[Callable[..., Any]]:
    """The function, with the project as its working directory and first on its import path."""
    module_name, _, function_name = name.partition(":")
    package = module_name.partition(".")[0]
    was_loaded, wrote_bytecode = package in sys.modules, sys.dont_write_bytecode
    sys.path.insert(0, str(root))
    sys.dont_write_bytecode = True  # __pycache__ would litter the user's repository
    invalidate_caches()
    try:
        with chdir(root):
            try:
                module = import_module(module_name)
            except (Exception, SystemExit) as error:
                raise Error(
                    f"cannot be imported: {_describe(error)}. Its module should be in the "
                    "project's folder, or installed."
                ) from error
            if not callable(function := getattr(module, function_name, None)):
                names = [n for n, value in vars(module).items() if callable(value)]
                raise Error(f"does not exist. {suggest(function_name, names)}")
            yield function
    finally:
        sys.path.remove(str(root))
        sys.dont_write_bytecode = wrote_bytecode
        # A process that refreshes twice should see the project's code as it is then.
        if not was_loaded and any((root / n).exists() for n in (package, f"{package}.py")):
            for loaded in [n for n in sys.modules if n.partition(".")[0] == package]:
                del sys.modules[loaded]


def _guarded(call: Callable[[], Any]) -> Iterator[object]:
    try:
        result = call()
        yield from [result] if hasattr(result, "num_rows") else result  # one Arrow table
    except (Exception, SystemExit) as error:
        raise Error(f"failed: {_describe(error)}. Nothing was pinned.") from error


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
    place = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {redact(str(error))}{place}"
