"""One small Transformer on banking77, trained from two kinds of batches."""

from collections.abc import Iterable
from types import SimpleNamespace as Job

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.clocks import measured
from benchmarks.contenders.peer_loaders import BATCH_SIZE, pad
from shardmill import Dataset, Loader

WIDTH = 64


class Classifier(nn.Module):
    def __init__(self, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(512, WIDTH)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.1)
        layer = nn.TransformerEncoderLayer(
            WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, batch: dict) -> torch.Tensor:
        ids, mask = batch["text"], batch["text_mask"]
        states = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        states = self.encoder(states, src_key_padding_mask=~mask) * mask[..., None]
        return self.head(states.sum(1) / mask.sum(1, keepdim=True))


def bucketed(job: Job) -> dict:
    """The token budget that gives as many steps as batches of 64 do."""
    data = Dataset(job.project)
    tokens = len(data.to_arrow()["text"].combine_chunks().flatten())
    budget = round(BATCH_SIZE * tokens / len(data))
    return _train(job, Loader(data, max_tokens=budget, seed=job.repeat))


def random_batches(job: Job) -> dict:
    def collate(rows: list[tuple[np.ndarray, int]]) -> dict:
        texts, categories = zip(*rows, strict=True)
        ids, mask = pad(texts)
        return {"text": ids, "text_mask": mask, "category": torch.tensor(categories)}

    stored = Dataset(job.project).to_arrow().to_pylist()
    rows = [(np.array(row["text"]), row["category"]) for row in stored]
    return _train(job, DataLoader(rows, BATCH_SIZE, shuffle=True, collate_fn=collate))


def _train(job: Job, batches: Iterable[dict]) -> dict:
    # So small a model gains little from more threads, which stall whenever a core is busy.
    torch.set_num_threads(1)
    torch.manual_seed(job.repeat)
    test = Dataset(job.project, "test")
    model = Classifier(job.vocabulary, len(test.classes["category"]))
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    steps = job.epochs * len(batches)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    rows = 0
    with measured() as figures:
        for _ in range(job.epochs):
            for batch in batches:
                # Summed, so that a row weighs the same in a large batch as in a small one.
                loss = nn.functional.cross_entropy(model(batch), batch["category"], reduction="sum")
                optimiser.zero_grad()
                (loss / BATCH_SIZE).backward()
                optimiser.step()
                schedule.step()
                rows += len(batch["category"])
    with torch.no_grad():
        tests = Loader(test, max_tokens=4096)
        right = sum(int((model(batch).argmax(1) == batch["category"]).sum()) for batch in tests)
    rates = {"rows_s": rows / figures["seconds"], "rows_s_cpu": rows / figures["cpu"]}
    return {**figures, **rates, "accuracy": 100 * right / len(test), "steps": steps, "rows": rows}
