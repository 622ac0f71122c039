"""Why rows must be shuffled across files: Fashion-MNIST, stored a class a file.

    python examples/fashion_mnist.py IDX_FOLDER NEW_FOLDER [--plot loss.png]

One linear model trains for one epoch twice: on files shuffled only within themselves, and on
shardmill's shards of the same files.
"""

import argparse
import gzip
import subprocess
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import shardmill


def read_idx(folder, prefix):
    images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return torch.tensor(pixels), torch.tensor(list(labels[8:]))


def build(project, images, labels):
    (project / "raw").mkdir(parents=True)
    for label in range(10):
        rows = labels == label
        np.savez(project / f"raw/class-{label}.npz", image=images[rows], label=labels[rows])
    for command in (["git", "init", "--quiet"], ["shardmill", "init", "."], ["dvc", "repro", "-q"]):
        subprocess.run(command, cwd=project, check=True)


def shuffled_within_files(project):
    for path in sorted(project.glob("raw/*.npz")):
        columns = {name: torch.from_numpy(values) for name, values in np.load(path).items()}
        for rows in torch.randperm(len(columns["label"])).split(64):
            yield {name: values[rows] for name, values in columns.items()}


def train(batches, test_images, test_labels):
    model = torch.nn.Linear(784, 10)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    test_images, losses = test_images / 255, []
    for step, batch in enumerate(batches):
        optimiser.zero_grad()
        cross_entropy(model(batch["image"] / 255), batch["label"]).backward()
        optimiser.step()
        if step % 10 == 0:
            losses.append(cross_entropy(model(test_images), test_labels).item())
    return losses, (model(test_images).argmax(dim=1) == test_labels).float().mean().item()


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, (losses, score) in results.items():
        axes.plot(range(0, 10 * len(losses), 10), losses, label=f"{name}: {score:.0%} accurate")
    axes.set(title="Fashion-MNIST, stored a class a file", xlabel="step", ylabel="test loss")
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


parser = argparse.ArgumentParser()
parser.add_argument("idx", type=Path, help="the folder of the four .gz files")
parser.add_argument("project", type=Path, help="a new folder, or that of an earlier run")
parser.add_argument("--plot", type=Path, help="where to draw the losses; needs matplotlib")
args = parser.parse_args()

if not args.project.exists():
    build(args.project, *read_idx(args.idx, "train"))
test = read_idx(args.idx, "t10k")
torch.manual_seed(0)
loader = shardmill.Loader(shardmill.Dataset(args.project), batch_size=64)
results = {
    "shuffled within files": train(shuffled_within_files(args.project), *test),
    "shardmill": train(loader, *test),
}
for name, (_, score) in results.items():
    print(f"{name}: test accuracy {score:.1%}")
if args.plot:
    plot(results, args.plot)
