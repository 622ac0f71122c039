stages:
  train:
    cmd: python examples/train_stage.py
    deps:
      - data/index
      - examples/train_stage.py
    params:
      - train
    metrics:
      - metrics.json:
          cache: false
  download:
    cmd: shardmill stage download
    deps:
      - raw
    params:
      - sources
    outs:
      - data/downloads
      - sources.lock:
          persist: true
          cache: false
  checksum:
    cmd: shardmill stage checksum
    deps:
      - data/downloads
      - sources.lock
    params:
      - sources
    outs:
      - data/verified.json
  reshuffle:
    cmd: shardmill stage reshuffle
    deps:
      - data/verified.json
    params:
      - sources
      - columns
      - rows
      - shuffle
    outs:
      - data/shards
      - columns.lock:
          persist: true
          cache: false
  index:
    cmd: shardmill stage index
    deps:
      - data/shards
    params:
      - index
    outs:
      - data/index
      - data/plots
    metrics:
      - data/metrics.json:
          cache: false
plots:
  - data/plots/lengths.json:
      template: simple
      x: length
      y: rows
      title: Lengths
  - data/plots/padding.json:
      template: bar_horizontal
      x: padding
      y: strategy
      title: Padding by strategy
  - data/plots/classes.json:
      template: bar_horizontal_sorted
      x: rows
      y: class
      title: Class balance
  - data/plots/mixing.json:
      template: simple
      x: row
      y: input_place
      title: 'Mixing: flat at 0.5 when well mixed'
