"""What a build takes over from the revisions that its rows come from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.columns.evidence import Seen
from shardmill.columns.findings import Findings
from shardmill.columns.inherited import descriptions_seen
from shardmill.columns.row_key import stored_key
from shardmill.columns.schema import Schema
from shardmill.formats.column_description import FILE_KEYS, ColumnDescription
from shardmill.formats.dvc_files import md5_of
from shardmill.formats.manifest import Column, File, decode_type
from shardmill.formats.parent import Parent, PinnedParent
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.exchange import Exchange
from shardmill.kinds.kind import Classes
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.shards.generation_inputs import GenerationInputs, Input

# Stores a file's text, given its kind and its column's name.
StoreFile = Callable[[str, str, str], File]


def with_inherited_holdout(params: Params, pins: SourcesLock) -> Params:
    """Make the key of train's parents the default of `holdout.by`, as `rows.key` is."""
    rows, holdout = params.rows, params.rows.holdout
    if not holdout or "by" in holdout.model_fields_set or "key" in rows.model_fields_set:
        return params
    keys = {entry.parent and entry.parent.key for entry in pins.splits.get("train", ())}
    if len(keys) != 1 or None in keys:
        return params
    rows = rows.model_copy(update={"holdout": holdout.model_copy(update={"by": keys.pop()})})
    return params.model_copy(update={"rows": rows})


def pinned_classes(pins: SourcesLock) -> dict[str, list[Classes]]:
    """Each label column's classes in each parent that has it."""
    classes: dict[str, list[Classes]] = {}
    for parent in pins.parents():
        for name, own in parent.classes.items():
            classes.setdefault(name, []).append(own)
    return classes


@dataclass(frozen=True)
class Inheritance:
    """The parents of a build, and the described columns that its sources gave."""

    project: Project
    params: Params
    pinned: Sequence[PinnedParent]
    inputs: Sequence[GenerationInputs]
    findings: Findings
    schema: Schema

    @property
    def parents(self) -> tuple[Parent, ...]:
        return tuple(dict.fromkeys(parent.in_manifest() for parent in self.pinned))

    def key(self) -> str | None:
        """The parents' key, if they agree on it, and it is still stored for each row of train."""
        keys = {parent.key for parent in self.pinned} | self._named(lambda d: d.is_key)
        if len(keys := keys - {None}) == 1 and "key" not in self.params.rows.model_fields_set:
            with suppress(Error):
                return stored_key(keys.pop(), self.findings, self.schema.columns)
        return None

    def length(self, columns: Mapping[str, Column]) -> str | None:
        """The column that the parents are bucketed by, which another one does not displace."""
        names = {parent.length for parent in self.pinned} | self._named(lambda d: d.is_length)
        found = [n for n, c in columns.items() if n in names and c.has_lengths]
        return found[0] if len(found) == 1 else None

    def completed(self, columns: Mapping[str, Column], store: StoreFile) -> dict[str, Column]:
        """Give each column that params.yaml leaves alone what its sources said of it."""
        columns = dict(columns)
        seen = self._seen()
        inherited = {
            name: _agreed(name, seen[name])
            for name in sorted(seen.keys() - self.params.columns.keys())
            if not columns[name].follows
        }
        for name, (description, source) in inherited.items():
            update: dict[str, object] = description.model_dump(
                include={"kind", "tokenizer", "pad_id", "max_length", "sample_rate", "mean", "std"},
                exclude_none=True,
            )
            for kind in FILE_KEYS:
                if (md5 := getattr(description, kind)) not in (None, "bytes"):
                    update[kind] = store(kind, self._file_text(name, kind, md5, source), name)
            columns[name] = columns[name].model_copy(update=update)
        for name, (description, _) in inherited.items():
            if leader := description.follows:
                follows = leader if leader in columns and columns[leader].tokenizer else None
                update = {"type": "sequence", "multiple": False, "follows": follows}
                columns[name] = columns[name].model_copy(update=update)
        return columns

    def _seen(self) -> dict[str, Seen]:
        """What was seen of each stored column that some source described."""
        seen: dict[str, Seen] = {}
        for spelt, part in self.findings.columns.items():
            if (name := self.schema.spellings[spelt]) in self.schema.columns:
                seen.setdefault(name, Seen()).forms += part.forms
        return {name: found for name, found in seen.items() if descriptions_seen(found)}

    def _named(self, is_wanted: Callable[[ColumnDescription], bool]) -> set[str | None]:
        return {
            name
            for name, seen in self._seen().items()
            if any(is_wanted(description) for description, _ in descriptions_seen(seen))
        }

    def _file_text(self, name: str, kind: str, md5: str, source: str) -> str:
        """Read a tokenizer or a template from a schema that holds it. `source` named it."""
        for field in chain.from_iterable(map(self._fields_of, self._candidates(source))):
            content = (field.metadata or {}).get(FILE_KEYS[kind], b"")
            if content and md5_of(content) == md5:
                return content.decode()
        raise Error(
            f"Column {name!r} is tokenized in {source}, but its {kind} cannot be read from that "
            "file. Give the revision itself as a `dataset` source, or declare the column as "
            "{type: sequence} to keep only its numbers."
        )

    def _candidates(self, source: str) -> Iterator[Input]:
        """The source with this name, and then the Arrow files, among which are a parent's."""
        items = [(f"{g.split}/{item.source.name}", item) for g in self.inputs for item in g.inputs]
        items = [(name, item) for name, item in items if len(item.places) == 1]
        yield from (item for name, item in items if name == source)
        yield from (item for name, item in items if name.endswith(".arrow"))

    def _fields_of(self, item: Input) -> list[pa.Field]:
        """The fields of an Arrow or Parquet file. Any other has none."""
        from pyarrow import parquet

        file = item.only_file(Exchange.of_project(self.project))
        for read in (lambda handle: pa.ipc.open_file(handle).schema, parquet.read_schema):
            with file.open() as handle, suppress(pa.ArrowInvalid):
                return list(read(handle))
        return []


def _agreed(name: str, seen: Seen) -> tuple[ColumnDescription, str]:
    """The one description of a column, with a source that has it. Its sources must agree."""
    (first, source), *others = described = descriptions_seen(seen)
    typed = (pair for pair in seen.forms if decode_type(pair[0].arrow) != pa.null())
    plain = [(ColumnDescription(), own) for form, own in typed if not form.described]
    for other, other_source in (*others, *plain):
        if (first.mean, first.std) != (other.mean, other.std):
            raise Error(
                f"Column {name!r} is not standardized alike in {source} and {other_source}, so one "
                "number would mean two things. Build from sources that have its own values, or "
                "declare the column's type to keep only its numbers."
            )
        for what in ("tokenizer", "template", "follows"):
            if getattr(first, what) != getattr(other, what):
                raise Error(
                    f"Column {name!r} differs in its {what.replace('follows', 'tokens')} between "
                    f"{source} and {other_source}, so one number would mean two things. Give each "
                    "`dataset` source `decode`, and declare one tokenizer under `columns`; or "
                    "declare the column as {type: sequence} to keep only its numbers."
                )
    limits = [description.max_length or 0 for description, _ in (*described, *plain)]
    pad_ids = (description.pad_id for description, _ in described)
    merged = {
        "max_length": max(limits) if all(limits) else None,
        "pad_id": next((pad_id for pad_id in pad_ids if pad_id is not None), None),
    }
    return first.model_copy(update=merged), source
