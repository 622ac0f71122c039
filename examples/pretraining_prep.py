"""The cleaning step of pretraining.yaml. As a script, it prints documents to try it on.

python examples/pretraining_prep.py > PROJECT/raw/python.jsonl
"""

import json
import re
from pathlib import Path
from pydoc_data.topics import topics


def clean(row):
    """Leaves out documents that mostly repeat themselves, and shortens rules such as `=====`."""
    words = row["text"].split()
    if len(set(words)) < 0.15 * len(words):
        return None
    return {**row, "text": re.sub(r"([-=*#])\1{3,}", r"\1\1\1", row["text"]).strip()}


if __name__ == "__main__":
    # Every Python has these: the pages of its help(), and its standard library.
    for text in topics.values():
        print(json.dumps({"kind": "prose", "text": text}))
    for path in sorted(Path(json.__file__).parents[1].glob("[a-f]*.py")):
        print(json.dumps({"kind": "code", "text": path.read_text(encoding="utf-8")}))
