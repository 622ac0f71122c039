# raw/ holds the recordings and a metadata.csv, with the columns file_name and text.
sources:
  train:
    - url: raw
columns:
  audio: {type: audio, sample_rate: 16000, max_length: 480000, overflow: drop} # Whisper hears 30 s
  text: {type: text}
rows: {}
shuffle: {}
index: {length: audio}
