"""COCO: a row for each image, with its objects, keypoints or captions.

Annotations come in any order and can outgrow memory, so SQLite joins them to their images.
"""

import json
import posixpath
import sqlite3
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, cast

import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.archives.archives import unpacked
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.input_file import InputFile, reporting_damage
from shardmill.readers.json.json_records import parse_value
from shardmill.readers.json.json_stream import JsonStream
from shardmill.readers.layouts.file_set import chosen_members
from shardmill.readers.layouts.kinds import kind_by_name
from shardmill.readers.layouts.path_columns import columns_from_path, path_field
from shardmill.readers.layouts.split_names import check_named_media
from shardmill.readers.media.file_finder import FileFinder
from shardmill.readers.media.photo_frames import as_annotated
from shardmill.readers.reading import NUMBERING, TYPE, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import Record, into_chunks
from shardmill.readers.text.decoding import open_text

_SECTIONS = {"images": "id", "annotations": "image_id", "categories": "id"}
_SEGMENTS = "segments_info"
_IN_PIXELS = {"bbox", "segmentation", "keypoints"}
_MASK = pa.field("mask", pa.binary(), metadata={TYPE: "image"})
_IMAGE_FIELDS = [
    pa.field("image", pa.binary(), metadata={TYPE: "image"}),
    pa.field("file_name", pa.string()),
    pa.field("width", pa.int64()),
    pa.field("height", pa.int64()),
]
# An annotation's key, and the column that lists it for all of an image's annotations.
_ANNOTATION_FIELDS = {
    "bbox": pa.field("boxes", pa.list_(pa.list_(pa.float32(), 4))),
    "category_id": pa.field("category_ids", pa.list_(pa.int64())),
    "category": pa.field("categories", pa.list_(pa.string())),
    "area": pa.field("areas", pa.list_(pa.float64())),
    "iscrowd": pa.field("is_crowd", pa.list_(pa.int8())),
    "segmentation": pa.field("segmentations", pa.list_(pa.string())),
    "keypoints": pa.field("keypoints", pa.list_(pa.string())),
    "segment_id": pa.field("segment_ids", pa.list_(pa.int64())),
    "caption": pa.field("captions", pa.list_(pa.string())),
}


def read(files: Sequence[InputFile], reading: Reading) -> Iterator[Chunk | BadRecord]:
    with ExitStack() as stack:
        found = unpacked(files, reading.scratch, stack)
        annotations = _annotation_file(found, reading)
        reading.scratch.mkdir(parents=True, exist_ok=True)
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=reading.scratch))
        database = stack.enter_context(
            closing(sqlite3.connect(f"{folder}/coco.db", check_same_thread=False))
        )
        with reporting_damage(annotations.place, "coco"):
            keys = yield from _load(decompressed(annotations), database, reading)
            join = _ImageJoin(database, keys, found, annotations.place, reading.source.options)
            check_named_media(annotations.place, join.image_files(), reading)
            yield from into_chunks(join.records(), reading.chunk_bytes)


def _annotation_file(files: list[InputFile], reading: Reading) -> InputFile:
    documents = {file.place: file for file in files if kind_by_name(file.name) == "json"}
    chosen = chosen_members(list(documents), reading.source.options.members, reading.source.name)
    if len(chosen) != 1:
        raise Error(
            f"{reading.source.name}: `format: coco` needs one JSON file of annotations beside the "
            f"images, and found {', '.join(chosen[:8]) or 'none'}. Name the one to read in "
            "options.members."
        )
    return documents[chosen[0]]


def _load(
    file: InputFile, database: sqlite3.Connection, reading: Reading
) -> Generator[BadRecord, None, set[str]]:
    """Fills the database, and returns the keys that the annotations have."""
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        "CREATE TABLE item (section TEXT, id TEXT, line INTEGER, body BLOB);"
        "CREATE INDEX item_by_id ON item (section, id);"
    )
    sections, keys = set[str](), set[str]()
    with open_text(file, reading.source.options.encoding) as stream:
        document = JsonStream(stream, file.place, reading.chunk_bytes // 8)
        for section in document.fields():
            if section not in _SECTIONS:
                document.skip()
                continue
            sections.add(section)
            for text, line in (span for items in document.items() for span in items):
                try:
                    item = _parse_item(text, section)
                except ValueError as error:
                    yield BadRecord(f"{file.place}, line {line}", str(error))
                    continue
                if section == "annotations":
                    for part in _objects(item):
                        keys.update(part.keys() & _ANNOTATION_FIELDS.keys())
                    keys.update(item.keys() & {_SEGMENTS})
                row = section, str(item[_SECTIONS[section]]), line, text
                database.execute("INSERT INTO item VALUES (?, ?, ?, ?)", row)
    if "images" not in sections:
        raise Error(f"{file.place} is not COCO annotations: it has no `images`. Check `format`.")
    return keys


def _parse_item(text: bytes, section: str) -> dict[str, Any]:
    """Parses an image, an annotation or a category. Raises ValueError for a bad record."""
    item = parse_value(text)
    if not isinstance(item, dict) or not _is_id(item.get(_SECTIONS[section])):
        raise ValueError(f"an item of {section} has no {_SECTIONS[section]}")
    segments = item.get(_SEGMENTS, [])
    if not isinstance(segments, list) or not all(type(s) is dict for s in segments):
        raise ValueError(f"its {_SEGMENTS} is not a list of objects")
    return item


def _objects(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns an annotation's objects: itself, or all the segments of a panoptic one."""
    if _SEGMENTS not in annotation:
        return [annotation]
    return [segment | {"segment_id": segment.get("id")} for segment in annotation[_SEGMENTS]]


def _is_id(value: object) -> bool:
    return type(value) is str or (type(value) is int and abs(value) < 2**63)


class _ImageJoin:
    """Joins each image in the database to its annotations and its file."""

    def __init__(
        self,
        database: sqlite3.Connection,
        keys: set[str],
        files: Sequence[InputFile],
        place: str,
        options: Options,
    ) -> None:
        self.database, self.place, self.options = database, place, options
        self.images = FileFinder(files, self._file_names("images"), place, options)
        self.masks = self._masks(files, options) if _SEGMENTS in keys else None
        self.categories = {
            key: json.loads(body).get("name") for key, _, body in self._items("categories")
        }
        if "category_id" in keys and self.categories:
            keys = keys | {"category"}
        self.fields = {key: field for key, field in _ANNOTATION_FIELDS.items() if key in keys}
        self.has_text_ids = any(
            isinstance(json.loads(body)["id"], str) for _, _, body in self._items("images")
        )
        image_id = pa.field("image_id", pa.string() if self.has_text_ids else pa.int64())
        if "category" in self.fields:
            names = {
                str(name): int(key) for key, name in self.categories.items() if key.isdecimal()
            }
            numbered = self.fields["category_id"].with_metadata({NUMBERING: json.dumps(names)})
            self.fields["category_id"] = numbered
        masks = [_MASK] if self.masks else []
        self.schema = pa.schema([*_IMAGE_FIELDS, image_id, *self.fields.values(), *masks])

    def image_files(self) -> Iterator[InputFile]:
        for name in self._file_names("images"):
            with suppress(ValueError):  # its record says what is wrong
                yield self.images.find(name)

    def _file_names(self, section: str) -> Iterator[str]:
        names = (json.loads(body).get("file_name") for _, _, body in self._items(section))
        return (name for name in names if isinstance(name, str))

    def _masks(self, files: Sequence[InputFile], options: Options) -> FileFinder | None:
        """The masks of panoptic_val.json lie in panoptic_val/, and may be named as the images."""
        stem = posixpath.basename(self.place).partition(".")[0]
        files = [file for file in files if f"/{stem}/" in f"/{file.place}"] or files
        names = set(self._file_names("annotations"))
        if names.isdisjoint(posixpath.basename(file.name) for file in files):
            warn(
                "panoptic masks",
                f"{self.place} is panoptic, but its PNG masks are not in the source, so the rows "
                "have no `mask`. Add their folder, unpacked if it is an archive within an archive.",
            )
            return None
        return FileFinder(files, names, "", options)

    def _items(self, section: str, key: str | None = None) -> sqlite3.Cursor:
        query = "SELECT id, line, body FROM item WHERE {} ORDER BY rowid"
        if key is None:  # the + keeps SQLite off the index, which would make it sort
            return self.database.execute(query.format("+section = ?"), (section,))
        return self.database.execute(query.format("section = ? AND id = ?"), (section, key))

    def records(self) -> Iterator[Record | BadRecord]:
        for key, line, body in self._items("images"):
            place = f"{self.place}, line {line}, image {key}"
            try:
                yield self._record(key, json.loads(body), place)
            except ValueError as error:
                yield BadRecord(place, str(error))
        for key, line in self.database.execute(
            "SELECT id, line FROM item WHERE section = 'annotations' "
            "AND id NOT IN (SELECT id FROM item WHERE section = 'images') ORDER BY rowid"
        ):
            reason = f"an annotation is for image {key}, which `images` does not list"
            yield BadRecord(f"{self.place}, line {line}", reason)

    def _record(self, key: str, image: dict[str, Any], place: str) -> Record:
        if len(self._items("images", key).fetchmany(2)) > 1:
            raise ValueError("several images have this id")
        bodies = [body for _, _, body in self._items("annotations", key)]
        loaded = list(map(json.loads, bodies))
        annotations = [self._annotation(part) for item in loaded for part in _objects(item)]
        values = {name: image.get(name) for name in ("file_name", "width", "height")}
        values["image_id"] = key if self.has_text_ids else image["id"]
        for name, field in self.fields.items():
            values[field.name] = [annotation.get(name) for annotation in annotations]
        try:
            pa.RecordBatch.from_pylist([values], self.schema)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            cause = cause_of(error)
            raise ValueError(f"it or an annotation does not follow COCO's form ({cause})") from None
        file = self.images.find(values["file_name"] or "")
        files = {"image": file.content()}
        stated = values["width"], values["height"]
        has_shapes = any(annotation.keys() & _IN_PIXELS for annotation in annotations)
        if has_shapes and all(stated) and self.options.layout != "plain":
            files["image"] = as_annotated(files["image"], cast(tuple[int, int], stated))
        if self.masks and loaded:
            if (mask := self.masks.find(str(loaded[0].get("file_name")))) is file:
                raise ValueError(f"{file.place} cannot be both the image and its mask")
            files[_MASK.name] = mask.content()
        size = sum(map(len, [*files.values(), *bodies]))
        named = columns_from_path(file, self.options)
        extra = [path_field(name) for name in named if name not in self.schema.names]
        return Record(named | files | values, pa.schema([*self.schema, *extra]), place, size)

    def _annotation(self, annotation: dict[str, Any]) -> dict[str, Any]:
        if "category" in self.fields and (category := annotation.get("category_id")) is not None:
            if str(category) not in self.categories:
                raise ValueError("an annotation has a category that is not listed")
            annotation["category"] = self.categories[str(category)]
        # Polygons and run-length masks share no Arrow type; as JSON they suit pycocotools.
        for name in ("segmentation", "keypoints"):
            if name in annotation:
                annotation[name] = json.dumps(annotation[name], separators=(",", ":"))
        return annotation
