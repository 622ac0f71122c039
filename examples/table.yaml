# Orders of a made-up shop, which `python examples/table.py write PROJECT` puts in raw/.
sources:
  train:
    - url: raw
rows:
  where: "status = 'sent'"
  holdout: {by: customer, splits: {validation: 0.15, test: "joined >= '2026-06-01'"}}
columns:
  price: {type: number, standardize: true}
  age: {type: number, standardize: true, missing: mean}
  seller: {type: label, min_count: 5, unknown: other}
  goods: {type: label, multiple: true}
  returned: {type: label}
  email: {drop: true}
  status: {drop: true}
shuffle: {}
index: {}
