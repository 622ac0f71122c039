"""Small files of each format, written by the libraries that users write them with."""

import io
import json
import pickle
import struct
import tarfile
import wave
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def zip_of(members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                entry = zipfile.ZipInfo(name)
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)

    return written(write)


def tar_of(members, links=None):
    def write(buffer):
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(as_bytes(content))
                archive.addfile(entry, io.BytesIO(as_bytes(content)))
            for name, target in (links or {}).items():
                entry = tarfile.TarInfo(name)
                entry.type, entry.linkname = tarfile.SYMTYPE, target
                archive.addfile(entry)

    return written(write)


def npy(array):
    return written(lambda buffer: np.save(buffer, np.asanyarray(array)))


def npz(**arrays):
    return zip_of({f"{name}.npy": npy(array) for name, array in arrays.items()})


def parquet(table, **settings):
    return written(lambda buffer: pq.write_table(table, buffer, **settings))


def arrow(table, new=pa.ipc.new_file):
    def write(buffer):
        with new(buffer, table.schema) as writer:
            writer.write(table)

    return written(write)


def idx(array):
    code = {"u1": 8, "i4": 12, "f4": 13}[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def cifar(images, protocol=2, **labels):
    batch = {b"data": images, **{key.encode(): value for key, value in labels.items()}}
    return pickle.dumps(batch, protocol)


def png(shade):
    from PIL import Image

    return written(lambda buffer: Image.new("L", (4, 3), shade).save(buffer, "PNG"))


def wav(samples):
    def write(buffer):
        with wave.open(buffer, "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(np.asarray(samples, "<i2").tobytes())

    return written(write)


def coco(**changes):
    box = {"area": 6, "iscrowd": 0, "segmentation": [[0, 0, 1, 1, 2, 0]]}
    document = {
        "info": {"year": 2017},
        "annotations": [
            {"image_id": 9, "category_id": 3, "bbox": [0, 1, 2, 3], **box},
            {"image_id": 9, "category_id": 1, "bbox": [1, 1, 0.5, 2], **box},
        ],
        "images": [
            {"id": 9, "file_name": "a.png", "width": 4, "height": 3},
            {"id": 4, "file_name": "b.png", "width": 4, "height": 3},
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}],
    }
    return json.dumps(document | changes, indent=1)


def xlsx(**sheets):
    """A workbook with these rows in each sheet."""
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)
