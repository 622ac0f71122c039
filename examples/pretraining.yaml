sources:
  train:
    - url: raw
rows:
  map: "pretraining_prep:clean"
  where: "length(text) >= 500"
  dedup: true
columns:
  text: {type: text, tokenizer: openai-community/gpt2, eos: "<|endoftext|>"}
  kind: {type: label}
shuffle: {}
index: {}
