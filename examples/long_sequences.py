"""Long rows, read a segment at a time into a memory of fixed size.

    python examples/long_sequences.py PROJECT [--segment N] [--epochs N]

The model chooses how often to reread each segment, by adaptive computation time (ACT; Graves,
2016). Padding is never attended to, changes no memory and costs no pondering.
"""

import argparse

import torch
from common import accuracy
from torch import nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

import shardmill


class Reader(nn.Module):
    def __init__(self, classes, segment, slots=4, width=32, most_steps=3):
        super().__init__()
        self.segment, self.most_steps = segment, most_steps
        self.bytes = nn.Embedding(256, width)
        self.context = nn.Conv1d(width, 2 * width, kernel_size=5, padding=2)
        self.first_memory = nn.Parameter(torch.randn(slots, width))
        self.query = nn.Linear(width, width)
        self.update = nn.GRUCell(width, width)
        self.halt = nn.Linear(slots * width, 1)
        self.head = nn.Linear(slots * width, classes)

    def forward(self, batch):
        memory = self.first_memory.expand(len(batch["text"]), -1, -1)
        self.ponder = 0
        for segment in shardmill.iter_segments(batch, "text", self.segment):
            memory, ponder = self.read(memory, segment["text"], segment["text_mask"])
            self.ponder = self.ponder + ponder
        return self.head(memory.flatten(1))

    def read(self, memory, tokens, mask):
        embedded = self.bytes(tokens) * mask[..., None]
        keys, values = self.context(embedded.mT).mT[:, None].chunk(2, dim=-1)
        allowed = shardmill.sdpa_mask(mask)

        running = mask.any(dim=1)  # a row that has ended keeps its memory
        result = memory * ~running[:, None, None]
        left, ponder = torch.ones(len(memory)), torch.zeros(len(memory))
        for step in range(1, self.most_steps + 1):
            queries = self.query(memory)[:, None]
            seen = scaled_dot_product_attention(queries, keys, values.relu(), allowed)
            memory = self.update(seen.flatten(0, 2), memory.flatten(0, 1)).view(memory.shape)
            chance = self.halt(memory.flatten(1)).sigmoid()[:, 0]
            halts = running & ((chance > left - 0.01) | (step == self.most_steps))
            weight = torch.where(halts, left, chance) * running
            result = result + weight[:, None, None] * memory
            ponder = ponder + running + left * halts
            left, running = left - weight, running & ~halts
            if not running.any():
                break
        return result, ponder


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("project", help="with byte tokens and a validation split, as the demo's")
    parser.add_argument("--segment", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()

    train = shardmill.Dataset(args.project, "train")
    validation = shardmill.Dataset(args.project, "validation")
    loader = shardmill.Loader(train, max_tokens=4096, max_rows=32)

    torch.manual_seed(0)
    model = Reader(len(train.classes["category"]), args.segment)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(1, args.epochs + 1):
        ponder = 0.0
        for batch in loader:
            optimiser.zero_grad()
            loss = cross_entropy(model(batch), batch["category"], reduction="sum")
            (loss + 0.001 * model.ponder.sum()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimiser.step()
            ponder += model.ponder.sum().item() / len(train)
        score = accuracy(model, shardmill.Loader(validation, max_tokens=16384), "category")
        print(f"epoch {epoch}: ponder cost {ponder:.1f} a row, validation accuracy {score:.1%}")
