# A small made-up corpus, to show a data project with a stage of the user's own.
sources:
  train:
    - url: raw/train
  test:
    - url: raw/test.csv

columns:
  text: {type: text, tokenizer: bytes, max_length: 512}
  category: {type: label}

rows: {}

shuffle:
  seed: 0
  shards: 2

index:
  buckets: 16

train:
  epochs: 5
  learning_rate: 0.02

gates:                          # what stops `shardmill refresh` from publishing
  max_row_drop: 0.1             # the share of a split's rows that may go; null: any
  allow_schema_change: false
  max_quarantined: 0.01         # the share of a split's records that may be bad; null: any
  allow_empty_source: false
  allow_stale_sources: false    # true: build though raw/ is behind sources.lock
  allow_pushing_dropped: false  # true: push the sources though a column has `drop: true`

runtime:                        # never changes the output
  memory: 1GB
  workers: 2
  offline: false
  store: null                   # a folder of downloads shared between projects
  cluster: null                 # {address: ..., exchange: ...} to build on Dask
