sources:
  train:
    - url: raw
columns:
  text: {type: text, tokenizer: bytes, max_length: 1024}
  category: {type: label}
rows:
  dedup: true
  holdout: {fraction: 0.2}
shuffle: {seed: 0}
index: {buckets: 64}
