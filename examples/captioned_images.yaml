sources:
  train:
    - url: raw # images, beside a metadata.csv with file_name and text
columns:
  text: {type: text, tokenizer: bytes}
rows:
  holdout: {fraction: 0.2, by: file_name}
shuffle: {}
index: {}
