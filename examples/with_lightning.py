"""Lightning, with its sanity check, checkpoints and logging left on.

python examples/with_lightning.py PROJECT [--devices N]
"""

import argparse

import lightning
import torch
from common import BagOfNgrams
from torch.nn.functional import cross_entropy

import shardmill

EPOCHS = 2


class Classifier(lightning.LightningModule):
    def __init__(self, train, test):
        super().__init__()
        self.train_rows, self.test_rows = len(train), len(test)
        self.model = BagOfNgrams(len(train.classes["category"]), buckets=2**13)

    def on_train_epoch_start(self):
        self.visits = torch.zeros(self.train_rows, device=self.device)

    def training_step(self, batch):
        self.visits[batch["row_id"]] += 1
        return cross_entropy(self.model(batch), batch["category"], reduction="sum")

    def validation_step(self, batch):
        # No row is repeated to even out the ranks, so a plain sum gives the exact accuracy.
        hits = (self.model(batch).argmax(dim=1) == batch["category"]).sum()
        self.log("accuracy", hits / self.test_rows, reduce_fx="sum", sync_dist=True, batch_size=1)

    def on_train_epoch_end(self):
        visits = self.trainer.strategy.reduce(self.visits, reduce_op="sum")
        seen = f"{visits.min():.0f} to {visits.max():.0f} times"
        accuracy = self.trainer.callback_metrics["accuracy"]
        self.print(f"epoch {self.current_epoch + 1}: each row was seen {seen}")
        self.print(f"test accuracy {accuracy:.1%}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("project")
    parser.add_argument("--devices", type=int, default=2)
    args = parser.parse_args()

    train, test = (shardmill.Dataset(args.project, split) for split in ("train", "test"))
    lightning.Trainer(devices=args.devices, max_epochs=EPOCHS).fit(
        Classifier(train, test),
        shardmill.Loader(train, max_tokens=2048, row_ids=True),
        shardmill.Loader(test, batch_size=32, shuffle=False),
    )
