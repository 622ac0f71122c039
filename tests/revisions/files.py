"""Looking at, and damaging, stored files."""

import hashlib
import os


def object_in(folder, md5):
    return folder / "files" / "md5" / md5[:2] / md5[2:]


def flip(path, position=None):
    """Change one bit in place, as a bad disk would: in every hard link, with the same dates."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 1
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(content)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def contents(folder):
    """The MD5 of every file below a folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(folder): hashlib.md5(path.read_bytes()).hexdigest() for path in files}
