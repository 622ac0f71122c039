"""Fine-tuning openai/whisper-tiny, with its own feature extractor as the batch_transform.

python examples/whisper.py PROJECT [--steps 20] [--batch-size 8]
"""

import argparse
from itertools import chain, islice, repeat

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import shardmill

MODEL = "openai/whisper-tiny"

parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--batch-size", type=int, default=8)
args = parser.parse_args()

processor = WhisperProcessor.from_pretrained(MODEL, language="en", task="transcribe")


def to_inputs(batch):
    # The extractor pads each recording to 30 seconds with zeros, which is what a batch pads with.
    audio = list(batch["audio"].numpy())
    features = processor.feature_extractor(audio, sampling_rate=16000, return_tensors="pt")
    text = processor.tokenizer(batch["text"], padding=True, return_tensors="pt")
    labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)
    # The model puts the start token before the labels itself.
    return {"input_features": features.input_features, "labels": labels[:, 1:]}


# Every row costs Whisper the same, so this counts rows where other models would use max_tokens.
loader = shardmill.Loader(
    shardmill.Dataset(args.project, "train"),
    batch_size=args.batch_size,
    decode={"audio": shardmill.Audio()},
    batch_transform=to_inputs,
)

torch.manual_seed(0)
model = WhisperForConditionalGeneration.from_pretrained(MODEL).train()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
epochs = chain.from_iterable(repeat(loader))
for step, inputs in enumerate(islice(epochs, args.steps), 1):
    loss = model(**inputs).loss
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"step {step}: loss {loss.item():.3f}")
