"""Refreshes of many one-line text files. A job has `files`, `params` and `prefect`."""

import io
import tarfile
from types import SimpleNamespace as Job

import pyarrow as pa

from benchmarks import tally
from benchmarks.contenders.changing import Refreshed


def loose(job: Job) -> dict:
    """The files in folders of a thousand, then nothing, and then a hundredth more."""
    project, written = Refreshed(job), 0
    totals = {"first": job.files, "nothing changed": job.files, "1% added": job.files * 101 // 100}
    for name, total in totals.items():
        for number in range(written, total):
            (path := project.raw / _name(number)).parent.mkdir(exist_ok=True)
            path.write_bytes(_content(number))
        project.refresh(name, _rows(written := total))
    return project.medians()


def archived(job: Job) -> dict:
    """The same files in one tar."""
    project = Refreshed(job)
    with tarfile.open(project.raw / "files.tar", "w") as archive:
        for number in range(job.files):
            member = tarfile.TarInfo(_name(number))
            member.size = len(content := _content(number))
            archive.addfile(member, io.BytesIO(content))
    project.refresh("first, as one tar", _rows(job.files))
    return project.medians()


def _name(number: int) -> str:
    return f"{number // 1000}/{number}.txt"


def _content(number: int) -> bytes:
    return f"This is file {number}.\n".encode()


def _rows(files: int) -> tally.Tally:
    return tally.of_table(pa.table({"text": [_content(n).decode().strip() for n in range(files)]}))
