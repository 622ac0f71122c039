"""The files that an hf:// entry stands for."""

import logging
import posixpath
import threading
from dataclasses import replace
from functools import partial

from shardmill.base.errors import Error, suggest
from shardmill.base.wording import first_few
from shardmill.params.addresses import HubAddress, is_hidden, split_glob
from shardmill.params.entry import Entry
from shardmill.sources.hub import conventions
from shardmill.sources.hub.client import Snapshot, take_snapshot, token_for
from shardmill.sources.listing.needed import NeededFile
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)


class HubListings:
    """Lists a data set once, so that all its splits come from one commit."""

    def __init__(self) -> None:
        self._snapshots: dict[tuple[str, str | None, str | None], Snapshot] = {}
        self._lock = threading.Lock()

    def files(self, whole: NeededFile) -> list[NeededFile]:
        """The entry's files, with the commit in each address and the Hub's digest as version."""
        address, options = HubAddress.parse(whole.address), whole.entry.options
        snapshot = self._snapshot(address, whole.entry)
        paths = _below(address.path, snapshot)
        if address.path and not (options.config or options.split):
            is_file = address.path in snapshot.files
            folder = split_glob(f"{address.path}/")[0]
            top = posixpath.dirname(address.path) if is_file else folder.rstrip("/")
        else:
            config = conventions.choose_config(snapshot.configs, options.config)
            split = options.split or whole.split
            chosen = _files_of(split, conventions.files_by_split(snapshot.files, config))
            top = conventions.top_folder(chosen, split, config)
            paths = sorted(set(chosen).intersection(paths))
            if config.model_extra:
                log.warning(
                    "The README of %s sets %s, which shardmill does not apply. Check the rows, and "
                    "set `options` if they need it.", address, ", ".join(config.model_extra),
                )  # fmt: skip
        return [
            replace(
                whole,
                name=path.removeprefix(top and f"{top}/"),
                address=str(HubAddress(address.repository, snapshot.commit, path)),
                size=snapshot.files[path].size,
                version=snapshot.files[path].digest,
                published=snapshot.files[path].digest,
            )
            for path in paths
        ]

    def _snapshot(self, address: HubAddress, entry: Entry) -> Snapshot:
        key = address.repository, address.revision, token_for(entry)
        with self._lock:
            if key not in self._snapshots:
                self._snapshots[key] = with_retries(partial(take_snapshot, *key))
            return self._snapshots[key]


def entries_by_split(url: str) -> dict[str, dict[str, object]]:
    """An entry for each split, for `init`. A path that is a config's name chooses that config."""
    try:
        address = HubAddress.parse(url)
    except ValueError as error:
        raise Error(f"--source {url}: {error}") from None
    key = address.repository, address.revision, token_for(Entry(url=url))
    snapshot = with_retries(partial(take_snapshot, *key))
    names = [config.config_name for config in snapshot.configs]
    if address.path and address.path not in names:
        return {"train": {"url": url}}
    try:
        config = conventions.choose_config(snapshot.configs, address.path or None)
    except Error:
        raise Error(
            f"{url} has several configs: {first_few(names, 50)}. Choose one, as in "
            f"--source {url.rstrip('/')}/{names[0]}."
        ) from None
    splits = conventions.files_by_split(snapshot.files, config)
    if not splits:
        raise Error(f"{url}: {_NO_DATA}")
    whole = url.rstrip("/").removesuffix(f"/{address.path}")
    named = {"config": config.config_name} if len(names) > 1 else {}
    return {split: {"url": whole, "options": {**named, "split": split}} for split in splits}


_NO_DATA = (
    "it holds no data files that shardmill knows. If it has only a loading script, add "
    "@refs/convert/parquet to its name for the Hub's conversion."
)


def _below(path: str, snapshot: Snapshot) -> list[str]:
    """The file at a path, or what a folder or a glob holds but for hidden files."""
    if path in snapshot.files:
        return [path]
    found = conventions.matching(snapshot.files, [path, f"{path}/**"] if path else ["**"])
    return sorted(name for name in found if not any(map(is_hidden, name.split("/"))))


def _files_of(split: str, splits: dict[str, list[str]]) -> list[str]:
    if split in splits:
        return splits[split]
    if f"partial-{split}" in splits:
        raise Error(
            f"the Hub converted only a part of {split}. Use the original files, or accept the "
            f"part with `options: {{split: partial-{split}}}`."
        )
    if not splits:
        raise Error(_NO_DATA)
    raise Error(f"it has no split {split!r}. Set options.split. {suggest(split, splits)}")
