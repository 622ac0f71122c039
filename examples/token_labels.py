"""Tag words with a small BERT, which takes a batch's tags as they come.

python examples/token_labels.py PROJECT
"""

import sys

import torch
from transformers import BertConfig, BertForTokenClassification

import shardmill

train = shardmill.Dataset(sys.argv[1], "train")
validation = shardmill.Dataset(sys.argv[1], "validation")
loader = shardmill.Loader(train, max_tokens=512, seed=0)

torch.manual_seed(0)
config = BertConfig(
    vocab_size=train.tokenizer().get_vocab_size(),
    id2label=dict(enumerate(train.classes["ner"])),
    hidden_size=32,
    intermediate_size=64,
    num_attention_heads=2,
    num_hidden_layers=1,
)
model = BertForTokenClassification(config)
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
for epoch in range(1, 5):
    model.train()
    for batch in loader:
        optimiser.zero_grad()
        model(batch["words"], batch["words_mask"], labels=batch["ner"]).loss.backward()
        optimiser.step()

    model.eval()
    hits = []
    with torch.no_grad():
        for batch in shardmill.Loader(validation, max_tokens=4096):
            guesses = model(batch["words"], batch["words_mask"]).logits.argmax(dim=-1)
            hits.append((guesses == batch["ner"])[batch["ner"] != -100])
    print(f"epoch {epoch}: validation accuracy {torch.cat(hits).float().mean():.1%} of words")
