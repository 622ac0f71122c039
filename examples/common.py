"""A small text model and a measure of accuracy, shared by the examples."""

import torch
from torch import nn


class BagOfNgrams(nn.Module):
    """A linear model over hashed runs of up to `longest` tokens, for any vocabulary."""

    def __init__(self, classes, longest=2, buckets=2**14):
        super().__init__()
        self.longest, self.buckets = longest, buckets
        self.scores = nn.EmbeddingBag(buckets, classes, mode="sum")
        nn.init.zeros_(self.scores.weight)

    def forward(self, batch):
        tokens, mask = batch["text"], batch["text_mask"]
        weights = mask / batch["text_length"].clamp(min=1).sqrt()[:, None]
        ngrams = [tokens]
        for n in range(1, self.longest):
            ngrams.append(ngrams[-1][:, :-1] * 1021 + tokens[:, n:] + 1)
        # With padding on the right, a run is real if its last token is.
        weights = torch.cat([weights[:, n:] for n in range(self.longest)], dim=1)
        return self.scores(torch.cat(ngrams, dim=1) % self.buckets, per_sample_weights=weights)


@torch.no_grad()
def accuracy(model, loader, label):
    model.eval()
    hits = torch.cat([model(batch).argmax(dim=1) == batch[label] for batch in loader])
    model.train()
    return hits.float().mean().item()
