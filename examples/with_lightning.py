"""Lightning. The Loader divides the data among ranks, so Lightning must not.

python examples/with_lightning.py PROJECT [--devices N]
"""

import argparse

import lightning
import torch
from common import BagOfNgrams, accuracy
from torch.nn.functional import cross_entropy

import shardmill


class Classifier(lightning.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.data = data
        self.model = BagOfNgrams(len(data.classes["category"]), buckets=2**13)

    def train_dataloader(self):
        # Made here, once Lightning has started the process group that gives it its rank.
        return shardmill.Loader(self.data, batch_size=128, row_ids=True)

    def on_train_epoch_start(self):
        self.visits = torch.zeros(len(self.data), device=self.device)

    def training_step(self, batch):
        self.visits[batch["row_id"]] += 1
        return cross_entropy(self.model(batch), batch["category"], reduction="sum")

    def on_train_epoch_end(self):
        visits = self.trainer.strategy.reduce(self.visits, reduce_op="sum")
        seen = f"{visits.min():.0f} to {visits.max():.0f} times"
        self.print(f"epoch {self.current_epoch + 1}: each row was seen {seen}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("project")
    parser.add_argument("--devices", type=int, default=2)
    args = parser.parse_args()

    classifier = Classifier(shardmill.Dataset(args.project, "train"))
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=args.devices,
        max_epochs=2,
        use_distributed_sampler=False,
        barebones=True,
    )
    trainer.fit(classifier)
    if trainer.is_global_zero:
        test = shardmill.Dataset(args.project, "test")
        loader = shardmill.Loader(test, batch_size=512, rank=0, world_size=1)
        print(f"test accuracy {accuracy(classifier.model, loader, 'category'):.1%}")
