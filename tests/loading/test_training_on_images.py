"""Whole jobs from a few lines of YAML, with no transform."""

import numpy as np
import torch
import yaml
from torch import nn
from torch.nn.functional import cross_entropy, l1_loss

import shardmill
from tests.building import build
from tests.pictures import coco_files, encoded, noise

CLASSIFICATION = """
sources: {train: [{url: raw}]}
columns: {image: {type: image, resize: 32}}
"""
DETECTION = """
sources: {train: [{url: raw, format: coco}]}
columns: {image: {type: image, resize: 48, boxes: boxes}}
"""


def losses(model, loader, loss_of, epochs, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    found = []
    for batch in (batch for _ in range(epochs) for batch in loader):
        loss = loss_of(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def test_a_classifier_learns_from_class_folders(tmp_path):
    tints = {"red": (1, 0, 0), "green": (0, 1, 0)}
    files = {
        f"{name}/{n}.jpg": encoded(noise(40 + n, 60, n) * np.uint8(tint), "JPEG")
        for name, tint in tints.items()
        for n in range(8)
    }
    data = shardmill.Dataset(build(tmp_path, files, **yaml.safe_load(CLASSIFICATION)))
    image = shardmill.Image(16, crop="random", flip=True, dtype="uint8")
    loader = shardmill.Loader(data, batch_size=8, decode={"image": image})
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def loss_of(batch):
        return cross_entropy(model(batch["image"] / 255), batch["label"])

    found = losses(model, loader, loss_of, epochs=6, rate=0.1)

    assert found[0] > 0.5 and found[-1] < 0.05


def test_a_detector_learns_from_coco(tmp_path):
    data = shardmill.Dataset(build(tmp_path, coco_files(16), **yaml.safe_load(DETECTION)))
    image = shardmill.Image(24, crop="random", scale=(0.3, 1), flip=True, boxes="boxes")
    loader = shardmill.Loader(data, batch_size=16, decode={"image": image})
    torch.manual_seed(0)
    # Each class has a channel. A linear head can read its box off the columns and rows that are
    # lit, but only if the box followed the image.
    head = nn.Linear(96, 4, bias=False)
    nn.init.zeros_(head.weight)

    def loss_of(batch):
        is_seen = batch["boxes_mask"] & (batch["boxes"][..., 2] > 0)
        planes = batch["image"][is_seen.nonzero()[:, 0], batch["category_ids"][is_seen]]
        profiles = torch.stack([planes.amax(1), planes.amax(2)], 1)
        features = torch.cat([profiles, profiles.cummax(2).values - 1], 1).flatten(1)
        return l1_loss(head(features), batch["boxes"][is_seen])

    found = losses(head, loader, loss_of, epochs=30, rate=0.1)

    assert found[0] > 6 and np.mean(found[-5:]) < 1.5
