"""Preparing text for pre-training, beside `datasets`."""

import json
import random
import shutil
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from unittest import SkipTest

from benchmarks import projects
from benchmarks.clocks import CORES
from benchmarks.contenders import pretraining, web_filter
from benchmarks.harness import Bench, CannotRun, Contender
from benchmarks.tables import TIMES, figures
from benchmarks.workloads import FILES, Workload
from tests import real_text

COLUMNS = TIMES | {"epoch": "Of which the epoch", "peak_mb": "Peak MB"}
_BYTES = 100_000_000
_LEAST_CHARACTERS = 2000


def blocks(bench: Bench) -> Iterator[str]:
    corpus = Workload(bench.kept("real-corpus", lambda folder: _write_corpus(bench, folder)))
    whole, kept = corpus.rows
    job = {"raw": corpus.raw, "tokenizer": corpus.folder / "tokenizer.json", "processes": CORES}
    columns = {"text": {"type": "text", "tokenizer": "tokenizer.json", "eos": pretraining.EOS}}
    params = projects.params(corpus.raw, columns=columns)

    build = Contender(
        "shardmill", pretraining.build, job | {"params": params}, whole, is_compared=True
    )
    yield (
        f"The build alone: {corpus.size / 1e6:,.0f} MB of JSON Lines through GPT-2's tokenizer and "
        f"EOS, to {whole[0]:,} tokens."
    )
    yield figures(bench.race([build]), TIMES | {"peak_mb": "Peak MB"}, relative="cpu")

    filtered = params | {"rows": {"map": "web_filter:clean"}}
    contenders = [
        Contender("shardmill", pretraining.ours, job | {"params": filtered}, kept),
        Contender("datasets", pretraining.hugging_face, job, kept, is_peer=True),
        Contender("datasets-fastokens", pretraining.hugging_face_flat, job, kept, is_peer=True),
    ]
    yield (
        f"The same through a Python filter first, and on to an epoch of {kept[0]:,} tokens in "
        f"shuffled blocks of {pretraining.BLOCK:,}."
    )
    yield figures(bench.race(contenders), COLUMNS, relative="seconds")


def _write_corpus(bench: Bench, folder: Path) -> None:
    try:
        from huggingface_hub import hf_hub_download

        tokenizer = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    except (ImportError, OSError) as error:
        raise CannotRun(f"it needs GPT-2's tokenizer from the Hub ({error})") from None
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    try:
        rows = list(_up_to(_BYTES, _documents()))
    except SkipTest as reason:
        raise CannotRun(f"it {reason}") from None
    random.Random(0).shuffle(rows)
    rows = rows[: bench.scaled(len(rows))]
    (raw := folder / "raw").mkdir()
    with ExitStack() as stack:
        paths = (raw / f"part-{part:03}.jsonl" for part in range(FILES))
        files = cycle([stack.enter_context(path.open("w", encoding="utf-8")) for path in paths])
        for number, row in enumerate(rows):
            print(json.dumps({"id": number, **row}, ensure_ascii=False), file=next(files))
    tallies = [
        pretraining.tally(tokenizer, [row["text"] for row in chosen])
        for chosen in (rows, filter(web_filter.is_prose, rows))
    ]
    (folder / "tally.json").write_text(json.dumps(tallies))


def _documents() -> Iterator[tuple[str, str]]:
    """Each language and text: a dictionary, fortunes, and the source of Python and of PyTorch."""
    yield from (("en", text) for text in real_text.dictionary(_LEAST_CHARACTERS))
    for language in real_text.LANGUAGES:
        yield from ((language, text) for text in _joined(real_text.fortunes(language)))
    for folder in (sysconfig.get_path("stdlib"), Path(find_spec("torch").origin).parent):
        for path in sorted(Path(folder).rglob("*.py")):
            if "site-packages" not in path.relative_to(folder).parts:
                yield "en", path.read_text("utf-8", errors="replace")


def _joined(texts: Iterable[str]) -> Iterator[str]:
    """Join short texts into documents as long as a web page."""
    document = ""
    for text in texts:
        document += f"{text}\n\n"
        if len(document) >= _LEAST_CHARACTERS:
            yield document
            document = ""


def _up_to(size: int, documents: Iterable[tuple[str, str]]) -> Iterator[dict]:
    """Rows of so many bytes in all. None repeats a text, which would flatter a cache."""
    seen = {""}
    for language, text in documents:
        if text not in seen:
            seen.add(text)
            yield {"lang": language, "text": text}
            if (size := size - len(text.encode())) <= 0:
                return
