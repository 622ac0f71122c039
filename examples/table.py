"""A model of which orders come back, from a table that needs cleaning and three splits.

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


def write(project):
    """Shoes and dear coats come back, as do a few other orders."""
    draw = random.Random(0)
    with (project / "raw" / "orders.csv").open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(
            ["customer", "email", "joined", "city", "goods", "price", "status", "returned"]
        )
        for customer in range(1000):
            joined, city = f"2026-{draw.randint(1, 6):02}-15", draw.choice(["Lima", "Oslo", ""])
            for _ in range(draw.randint(1, 8)):
                goods, price = draw.sample(GOODS, draw.randint(1, 3)), draw.uniform(-50, 2000)
                back = (
                    "shoes" in goods or ("coats" in goods and price > 900) or draw.random() < 0.03
                )
                status = draw.choices(["sent", "cancelled", "test"], [18, 1, 1])[0]
                order = ["|".join(goods), f"${price:,.2f}", status, "yes" if back else "no"]
                out.writerow([customer, f"{customer}@example.com", joined, city, *order])


def train(project):
    data = shardmill.Dataset(project, "train")
    cities, goods = len(data.classes["city"]), len(data.classes["goods"])

    def features(batch):
        city = nn.functional.one_hot(batch["city"], cities)
        return torch.cat([batch["amount"][:, None] / 1000, city, batch["goods"]], dim=1)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(1 + cities + goods, 32), nn.ReLU(), nn.Linear(32, 2))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = shardmill.Loader(data, batch_size=64, seed=0)
    for _ in range(5):
        for batch in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(features(batch)), batch["returned"]).backward()
            optimiser.step()
    for split in ("validation", "test"):
        batches = shardmill.Loader(shardmill.Dataset(project, split), batch_size=512)
        hits = torch.cat([model(features(b)).argmax(dim=1) == b["returned"] for b in batches])
        print(f"{split}: {len(hits)} orders, accuracy {hits.float().mean():.1%}")


if __name__ == "__main__":
    {"write": write, "train": train}[sys.argv[1]](Path(sys.argv[2]))
