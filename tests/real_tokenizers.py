"""Three public tokenizers, and the one set-up step that goes beyond loopback to fetch them.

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


def load(name, **settings):
    """The tokenizer as transformers loads it."""
    from transformers import AutoTokenizer

    fetch()
    return AutoTokenizer.from_pretrained(name, **settings)
