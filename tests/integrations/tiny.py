"""Tiny models, and rows whose every token says which row it is in."""

import numpy as np
import torch
import transformers

from tests.loading.datasets import dataset

ROWS = 45
LENGTHS = [2 + row * 7 % 13 for row in range(ROWS)]
VOCABULARY = 1 + 16 * ROWS


def tokens_of(row):
    return [1 + 16 * row + place for place in range(LENGTHS[row])]


def rows_dataset(folder):
    ids = np.arange(ROWS)
    return dataset(folder, {"id": ids, "odd": ids % 2, "text": list(map(tokens_of, ids))})


def llama(kind=transformers.LlamaForCausalLM, attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=1, pad_token_id=0, initializer_range=0.5, **sizes
    )
    return kind._from_config(config, attn_implementation=attention)


def gpt2(attention):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=8, n_layer=1, n_head=2, initializer_range=0.5
    )
    return transformers.GPT2LMHeadModel._from_config(config, attn_implementation=attention)
