"""Preparing text for pre-training, beside `datasets`."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import projects
from benchmarks.clocks import CORES
from benchmarks.contenders import pretraining
from benchmarks.harness import Bench, CannotRun, Contender
from benchmarks.tables import TIMES, figures, median, number, ratio
from benchmarks.workloads import FILES, Workload

COLUMNS = TIMES | {"epoch": "Of which the epoch", "peak_mb": "Peak MB"}
_BYTES = 200_000_000


def blocks(bench: Bench) -> Iterator[str]:
    corpus = Workload(bench.kept("corpus", lambda folder: _write_corpus(bench, folder)))
    job = {"raw": corpus.raw, "tokenizer": corpus.folder / "tokenizer.json"}
    text = {"type": "text", "tokenizer": "tokenizer.json", "eos": pretraining.EOS}
    params = projects.params(corpus.raw, rows={"map": "web_filter:clean"}, columns={"text": text})
    # In one process the tokenizer uses every core by itself.
    counts = {"datasets-one-process": None, f"datasets-{CORES}-processes": CORES}
    peers = [
        Contender(name, pretraining.hugging_face, job | {"processes": count}, corpus.rows, True)
        for name, count in counts.items()
    ]
    outcomes = bench.race(
        [
            Contender("shardmill", pretraining.ours, job | {"params": params}, corpus.rows),
            *peers,
            Contender("tokenizer-alone", pretraining.tokenizer_alone, job, corpus.rows),
        ]
    )
    ours = median(outcomes, "shardmill", "seconds")
    yield (
        f"{corpus.size / 1e6:,.0f} MB of JSON Lines through a Python filter, GPT-2's tokenizer and "
        f"EOS, to {corpus.rows[0]:,} tokens in shuffled blocks of {pretraining.BLOCK:,}."
    )
    yield figures(outcomes, COLUMNS, relative="seconds")
    if share := ratio(median(outcomes, "tokenizer-alone", "seconds"), ours):
        yield f"The tokenizer alone takes {number(100 * share)}% of shardmill's time."


def _write_corpus(bench: Bench, folder: Path) -> None:
    """Documents of GPT-2's own words, drawn by Zipf's law. One word in six takes several tokens."""
    try:
        from huggingface_hub import hf_hub_download

        tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    except (ImportError, OSError) as error:
        raise CannotRun(f"it needs GPT-2's tokenizer from the Hub ({error})") from None
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    vocabulary = json.loads(Path(tokenizer).read_bytes())["model"]["vocab"]
    by_rank = sorted(vocabulary, key=vocabulary.get)
    words = [w[1:] for w in by_rank if w[0] == "Ġ" and w[1:].isascii() and w[1:].isalpha()]
    endings = np.array(["", "", "", "", "", "", "", "", "", "", ",", "ish."], object)
    random, known = np.random.default_rng(0), np.array(words, object)
    zipf = np.cumsum(1 / np.arange(3, len(words) + 3))
    (raw := folder / "raw").mkdir()
    for part in range(FILES):
        with (raw / f"part-{part:03}.jsonl").open("w") as file:
            while file.tell() < bench.scaled(_BYTES) / FILES:
                length = int(random.lognormal(5.6, 1)) + 1
                drawn = known[zipf.searchsorted(random.random(length) * zipf[-1])]
                text = " ".join(drawn + random.choice(endings, length))
                lang = "en" if random.random() < 0.9 else "de"
                print(json.dumps({"id": file.tell(), "lang": lang, "text": text}), file=file)
    job = SimpleNamespace(raw=raw, tokenizer=str(folder / "tokenizer.json"))
    (folder / "tally.json").write_text(json.dumps(pretraining.tokenizer_alone(job)["rows"]))
