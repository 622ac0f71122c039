sources:
  train:
    - url: raw
columns:
  chosen: {type: chat, tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct, prompt: prompt, max_length: 256}
  rejected: {type: chat, tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct, prompt: prompt, max_length: 256}
rows: {}
shuffle: {}
index: {}
