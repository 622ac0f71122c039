# The Free Spoken Digit Dataset, by Zohar Jackson and contributors (CC BY-SA 4.0):
# https://github.com/Jakobovski/free-spoken-digit-dataset
sources:
  train:
    - url: raw
      options: {name_pattern: '(\d)_[a-z]+_\d+'}
columns:
  audio: {type: audio, log_mel: {sample_rate: 8000, mels: 24}, stack: 3}
  label: {type: label}
rows:
  holdout: {fraction: 0.2}
shuffle: {}
index: {}
