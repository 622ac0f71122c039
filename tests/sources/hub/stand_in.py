"""The parts of the Hub's HTTP interface that list and serve a data set, on loopback."""

import hashlib
import json
from pathlib import PurePosixPath
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

NAME = "org/set"
URL = f"hf://datasets/{NAME}"
_PAGE = 3
_NO_ENTRY = (404, {"X-Error-Code": "EntryNotFound"})


def parquet(metadata=None, **columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata=metadata), sink)
    return sink.getvalue().to_pybytes()


def card(*configs):
    return f"---\nlicense: mit\nconfigs: {json.dumps(configs)}\n---\n# A data set\n"


class StandInHub:
    """`api` lists and redirects. Large files, here all but text, lie on `cdn`, another host."""

    def __init__(self, api, cdn):
        self.api, self.cdn = api, cdn

    def commit(self, files, branch="main", token=None):
        files = {p: c.encode() if isinstance(c, str) else c for p, c in files.items()}
        sha = hashlib.sha1(repr(files).encode()).hexdigest()
        for revision in (branch, sha):
            info = json.dumps({"id": NAME, "sha": sha})
            self.api.put(f"api/datasets/{NAME}/revision/{revision}", info)
        folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
        tree = [{"type": "directory", "path": folder, "oid": "0" * 40} for folder in folders]
        tree += [self._serve(sha, path, content, token) for path, content in files.items()]
        self._list(f"api/datasets/{NAME}/tree/{sha}", tree)
        for folder in folders:
            below = [item for item in tree if item["path"].startswith(f"{folder}/")]
            self._list(f"api/datasets/{NAME}/tree/{sha}/{folder}", below)
        self.api.put(f"api/datasets/{NAME}/tree/{sha}/absent", "", script=[_NO_ENTRY])
        return sha

    def _list(self, place, items):
        for start in range(0, len(items), _PAGE):
            later = f'<{self.api.url}/page/{start + _PAGE}/{quote(place)}>; rel="next"'
            self.api.put(
                f"page/{start}/{place}" if start else place,
                json.dumps(items[start : start + _PAGE]),
                headers={"Link": later} if items[start + _PAGE :] else {},
            )

    def _serve(self, sha, path, content, token):
        blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        item = {"type": "file", "path": path, "size": len(content), "oid": blob}
        place = f"datasets/{NAME}/resolve/{sha}/{path}"
        if path.endswith((".md", ".csv", ".jsonl", ".py", ".gitattributes")):
            self.api.put(place, content, token=token)
            return item
        digest = hashlib.sha256(content).hexdigest()
        self.cdn.put(digest, content)
        self.api.put(place, b"", token=token, redirect=f"{self.cdn.url}/{quote(digest)}?sig=1")
        lfs = {"oid": digest, "size": len(content), "pointerSize": 130}
        return item | {"oid": "1" * 40, "lfs": lfs}

    def resolved(self):
        """The data files asked for since the last call."""
        targets = [r.target for r in self.api.requests if "/resolve/" in r.target]
        self.api.requests.clear()
        return sorted(t.split("/", 6)[6] for t in targets if not t.endswith("README.md"))
