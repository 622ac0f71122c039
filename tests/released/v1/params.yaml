sources:
  train:
  - url: raw
columns:
  text:
    type: text
    tokenizer: bytes
    max_length: p100
  kind:
    type: label
  x:
    type: tensor
    dtype: int16
rows:
  max_bad: 1
shuffle:
  shards: 2
index: {}
