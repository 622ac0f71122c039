"""The files that an hf:// entry stands for."""

import json
import logging
import posixpath
import threading
from collections.abc import Collection
from dataclasses import replace

from shardmill.base.errors import Error, suggest
from shardmill.base.wording import first_few
from shardmill.params.addresses import HubAddress, is_hidden, split_glob
from shardmill.params.entry import Entry
from shardmill.params.options import Options
from shardmill.sources.hub import conventions
from shardmill.sources.hub.client import Snapshot, token_for
from shardmill.sources.listing.needed import NeededFile

log = logging.getLogger(__name__)

# Keys of a README's config that change which rows a file gives, each with our option for it.
_READING_KEYS = {
    "column_names": "column_names",
    "decimal": "decimal",
    "escapechar": "escape",
    "field": "field",
    "header": "header",
    "names": "column_names",
    "quotechar": "quote",
    "quoting": "quote",
    "sample_by": "unit",
    "skiprows": "skip_lines",
}


class HubListings:
    """Lists a data set once, so that all its splits come from one commit."""

    def __init__(self) -> None:
        self._snapshots: dict[tuple[str, str | None, str | None], Snapshot] = {}
        self._lock = threading.Lock()

    def files(self, whole: NeededFile) -> list[NeededFile]:
        """The entry's files, with the commit in each address and the Hub's digest as version."""
        address, options = HubAddress.parse(whole.address), whole.entry.options
        is_by_path = address.path and not (options.config or options.split)
        with self._lock:
            snapshot = self._snapshot(address, whole.entry)
            files = snapshot.files(address.path if is_by_path else "")
            configs = [] if is_by_path else snapshot.configs
        if is_by_path:
            paths = _below(address.path, files)
            folder = split_glob(f"{address.path}/")[0]
            top = posixpath.dirname(address.path) if address.path in files else folder.rstrip("/")
        else:
            config = conventions.choose_config(configs, options.config)
            paths, top = _in_split(address, files, config, options.split or whole.split)
            _check_reading_keys(address, config, options)
        return [
            replace(
                whole,
                name=path.removeprefix(top and f"{top}/"),
                address=str(HubAddress(address.repository, snapshot.commit, path)),
                size=files[path].size,
                version=files[path].digest,
                published=files[path].digest,
            )
            for path in paths
        ]

    def _snapshot(self, address: HubAddress, entry: Entry) -> Snapshot:
        key = address.repository, address.revision, token_for(entry)
        if key not in self._snapshots:
            self._snapshots[key] = Snapshot(*key)
        return self._snapshots[key]


def entries_by_split(url: str) -> dict[str, dict[str, object]]:
    """An entry for each split, for `init`. A path that is a config's name chooses that config."""
    try:
        address = HubAddress.parse(url)
    except ValueError as error:
        raise Error(f"--source {url}: {error}") from None
    snapshot = Snapshot(address.repository, address.revision, token_for(Entry(url=url)))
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
    splits = conventions.files_by_split(snapshot.files(), config)
    if not splits:
        raise Error(f"{url}: {_NO_DATA}")
    whole = url.rstrip("/").removesuffix(f"/{address.path}")
    named = {"config": config.config_name} if len(names) > 1 else {}
    return {split: {"url": whole, "options": {**named, "split": split}} for split in splits}


_NO_DATA = (
    "it holds no data files that shardmill knows. If it has only a loading script, add "
    "@refs/convert/parquet to its name for the Hub's conversion."
)


def _below(path: str, files: Collection[str]) -> list[str]:
    """The file at a path, or what a folder or a glob holds but for hidden files."""
    if path in files:
        return [path]
    found = conventions.matching(files, [path, f"{path}/**"])
    return sorted(name for name in found if not any(map(is_hidden, name.split("/"))))


def _in_split(
    address: HubAddress, files: Collection[str], config: conventions.CardConfig, split: str
) -> tuple[list[str], str]:
    """The split's files at the address's path, and the folder that their names start from."""
    chosen = _files_of(split, conventions.files_by_split(files, config))
    paths = sorted(_below(address.path, chosen) if address.path else chosen)
    if missing := [path for path in paths if path not in files]:
        raise Error(
            f"its README names {first_few(missing, 3)} for {split}, but it has no such file. Name "
            "another revision, after an @, or add the path of the files that it has to the address."
        )
    if config.data_files is None and (kinds := conventions.rival_kinds(paths)):
        whole = HubAddress(address.repository, address.revision)
        raise Error(
            f"{split} has files of several kinds, such as {' and '.join(kinds)}, and no README "
            f"says which hold its rows. Choose a kind, as with `url: {whole}/**/*"
            f"{conventions.suffix_of(kinds[0])}` and `options: {{split: {split}}}`. A path "
            "without options.split and options.config takes all that it matches."
        )
    return paths, conventions.top_folder(chosen, split, config)


def _check_reading_keys(
    address: HubAddress, config: conventions.CardConfig, options: Options
) -> None:
    """Refuse a config that says how to read its files, until the entry says so too."""
    keys = config.model_extra or {}
    for key, option in _READING_KEYS.items():
        if key in keys and option not in options.model_fields_set:
            raise Error(
                f"its README sets `{key}: {json.dumps(keys[key], default=str)}`, which changes how "
                f"its files are read. Set options.{option} to match."
            )
    if others := [key for key in keys if key not in _READING_KEYS]:
        log.warning(
            "The README of %s sets %s, which shardmill does not apply.", address, ", ".join(others)
        )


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
