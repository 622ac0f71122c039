# Banking77, by PolyAI (CC BY 4.0): https://github.com/PolyAI-LDN/task-specific-datasets
sources:
  train:
    - url: raw/train.csv
  test:
    - url: raw/test.csv
columns:
  text: {type: text, tokenizer: bpe, bpe: {vocab_size: 2000}, max_length: 128}
  category: {type: label}
rows: {}
shuffle: {}
index: {}
