"""Learns to match pictures with their captions, by contrast with the others in a batch.

python examples/captioned_images.py PROJECT
"""

import sys

import torch
from common import BagOfNgrams
from torch import nn
from torch.nn.functional import cross_entropy

import shardmill

torch.manual_seed(0)
reader = BagOfNgrams(classes=16, longest=3)
viewer = nn.Sequential(
    nn.Conv2d(3, 32, 5, padding=2),
    nn.ReLU(),
    nn.AdaptiveMaxPool2d(1),
    nn.Flatten(),
    nn.Linear(32, 16),
)


def scores(batch):
    """How well each picture suits each caption."""
    return viewer(batch["image"]) @ reader(batch).T


decode = {"image": shardmill.Image(16, mean=0.5, std=0.5)}
train = shardmill.Loader(shardmill.Dataset(sys.argv[1]), batch_size=32, decode=decode)
held_out = shardmill.Dataset(sys.argv[1], "validation")
validation = next(iter(shardmill.Loader(held_out, batch_size=256, decode=decode)))

optimiser = torch.optim.Adam([*viewer.parameters(), *reader.parameters()], lr=1e-2)
for epoch in range(1, 11):
    for batch in train:
        optimiser.zero_grad()
        cross_entropy(scores(batch), torch.arange(len(batch["image"]))).backward()
        optimiser.step()
    with torch.no_grad():
        chosen = validation["text"][scores(validation).argmax(dim=1)]
    hits = (chosen == validation["text"]).all(dim=1)
    print(f"epoch {epoch}: validation accuracy {hits.float().mean():.1%}")
