sources:
  train:
    - url: raw
columns:
  words: {type: text, tokenizer: google-bert/bert-base-cased, tags: ner, max_length: 128, overflow: split}
rows:
  holdout: {fraction: 0.2}
shuffle: {}
index: {}
