"""The root project's own DVC stage: train on the latest build, and write metrics."""

import json
from pathlib import Path

import torch
import yaml

import shardmill


def byte_pairs(batch):
    """How often each pair of neighbouring bytes occurs in each row, hashed to 1,024 counts."""
    text, real = batch["text"], batch["text_mask"][:, 1:].float()
    pairs = (text[:, :-1] * 31 + text[:, 1:]) % 1024
    return torch.zeros(len(text), 1024).scatter_add_(1, pairs, real)


def main():
    params = yaml.safe_load(Path("params.yaml").read_text())["train"]
    train, test = shardmill.Dataset("."), shardmill.Dataset(".", split="test")
    torch.manual_seed(0)
    model = torch.nn.Linear(1024, len(train.classes["category"]))
    optimiser = torch.optim.Adam(model.parameters(), params["learning_rate"])

    loader = shardmill.Loader(train, max_tokens=2048)
    for _ in range(params["epochs"]):
        for batch in loader:
            loss = torch.nn.functional.cross_entropy(model(byte_pairs(batch)), batch["category"])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    right = sum(
        (model(byte_pairs(batch)).argmax(1) == batch["category"]).sum().item()
        for batch in shardmill.Loader(test, batch_size=64, shuffle=False)
    )
    metrics = {"accuracy": round(right / len(test), 3), "rows": len(train)}
    Path("metrics.json").write_text(json.dumps(metrics, indent=1) + "\n")
    print(metrics)


if __name__ == "__main__":
    main()
