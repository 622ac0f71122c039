"""Three public tokenizers and a model, and the set-up steps that go beyond loopback to fetch them.

They are kept in the tests' own Hub cache, where the tests, which run offline, find them by name.
"""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from filelock import FileLock

GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-cased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

_FETCH = """
import sys
from huggingface_hub import hf_hub_download
for name in sys.argv[1:]:
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(name, file)
"""


@cache
def fetch():
    home = Path(os.environ["HF_HOME"])
    home.mkdir(exist_ok=True)
    with FileLock(home / "fetching.lock"):
        if not (home / "fetched").exists():
            command = [sys.executable, "-c", _FETCH, GPT2, BERT, SMOL]
            subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "0"}, check=True)
            (home / "fetched").touch()


@cache
def fetch_embedder():
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    code = f"import huggingface_hub as h; h.snapshot_download({EMBEDDER!r}, allow_patterns={files})"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"HF_HUB_OFFLINE": "0"}, check=True
    )
    return EMBEDDER


def load(name, **settings):
    """The tokenizer as transformers loads it."""
    from transformers import AutoTokenizer

    fetch()
    return AutoTokenizer.from_pretrained(name, **settings)
