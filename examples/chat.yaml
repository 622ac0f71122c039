sources:
  train:
    - url: raw
columns:
  messages: {type: chat, tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct, max_length: 512}
rows: {}
shuffle: {}
index: {}
