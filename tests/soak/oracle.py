"""A revision's rows, from Git and the DVC remote, with none of shardmill's code."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import yaml

from tests.projects import git


def revision_at(root, tag, fetch):
    """The index's address, and the sorted (text, category) pairs. `fetch` reads an object by key.

    Every object that dvc.lock names at the tag must be on the remote, whole, and the index must
    hold each row's length.
    """

    def content_of(address):
        content = fetch(f"files/md5/{address[:2]}/{address[2:]}")
        assert hashlib.md5(content).hexdigest() == address[:32], f"{address} is damaged"
        return content

    stages = yaml.load(git(root, "show", f"{tag}:dvc.lock"), yaml.CBaseLoader)["stages"].values()
    outs = {out["path"]: out["md5"] for stage in stages for out in stage["outs"]}
    files = {}
    for path, address in outs.items():
        if address.endswith(".dir"):
            for member in json.loads(content_of(address)):
                files[f"{path}/{member['relpath']}"] = content_of(member["md5"])

    manifest = json.loads(files["data/index/manifest.json"])
    classes, rows = manifest["classes"]["category"], []
    for generation in manifest["splits"]["train"]["generations"]:
        first = len(rows)
        for shard in generation["shards"]:
            table = pa.ipc.open_file(files[shard["path"]]).read_all()
            pairs = zip(table["text"].to_pylist(), table["category"].to_pylist(), strict=True)
            rows += [(bytes(ids).decode(), classes[number]) for ids, number in pairs]
        if lengths := [len(text) for text, _ in rows[first:]]:
            index = files[generation["index"]["lengths:text"]["path"]]
            assert np.frombuffer(index, f"<u{index[20]}", len(lengths), 24).tolist() == lengths
    return outs["data/index"], sorted(rows)
