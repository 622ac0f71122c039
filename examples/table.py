"""A model of which orders come back, from a CSV file with gaps, rare ids and three splits.

python examples/table.py write PROJECT     put made-up orders in PROJECT/raw
python examples/table.py train PROJECT     once the project is built
"""

import csv
import random
import sys
from pathlib import Path

import torch
from torch import nn

import shardmill

GOODS = ["books", "coats", "lamps", "shoes", "tea"]
HEADER = ["customer", "email", "joined", "age", "seller", "goods", "price", "status", "returned"]
FIRST_SELLER = 4_000_000_001


def write(project):
    """Dear coats come back, as do the orders from one seller and a few others."""
    draw = random.Random(0)
    with (project / "raw" / "orders.csv").open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(HEADER)
        for customer in range(1000):
            joined = f"2026-{draw.randint(1, 6):02}-15"
            age = draw.randint(18, 80) if draw.random() < 0.9 else ""
            for _ in range(draw.randint(1, 8)):
                seller = FIRST_SELLER + int(draw.paretovariate(0.6)) - 1  # most sellers are rare
                goods, price = draw.sample(GOODS, draw.randint(1, 3)), draw.uniform(5, 2000)
                is_dear_coat = "coats" in goods and price > 900
                is_back = is_dear_coat or seller == FIRST_SELLER or draw.random() < 0.03
                status = draw.choices(["sent", "cancelled", "test"], [18, 1, 1])[0]
                order = [seller, "|".join(goods), f"{price:.2f}", status]
                returned = "yes" if is_back else "no"
                out.writerow([customer, f"{customer}@example.com", joined, age, *order, returned])


class Model(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.seller = nn.Embedding(len(classes["seller"]), 4)
        inputs = 2 + 4 + len(classes["goods"])
        self.layers = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, batch):
        numbers = torch.stack([batch["price"], batch["age"]], dim=1)
        return self.layers(torch.cat([numbers, self.seller(batch["seller"]), batch["goods"]], 1))


def train(project):
    data = shardmill.Dataset(project, "train")
    torch.manual_seed(0)
    model = Model(data.classes)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = shardmill.Loader(data, batch_size=64, seed=0)
    for _ in range(5):
        for batch in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(batch), batch["returned"]).backward()
            optimiser.step()
    for split in ("validation", "test"):
        batches = shardmill.Loader(shardmill.Dataset(project, split), batch_size=512)
        hits = torch.cat([model(b).argmax(dim=1) == b["returned"] for b in batches])
        print(f"{split}: {len(hits)} orders, accuracy {hits.float().mean():.1%}")
    price = data.columns["price"]
    print(f"At inference, give the model (price - {price.mean:.2f}) / {price.std:.2f}")


if __name__ == "__main__":
    {"write": write, "train": train}[sys.argv[1]](Path(sys.argv[2]))
