# Orders of a made-up shop, which `python examples/table.py write PROJECT` puts in raw/.
sources:
  train:
    - url: raw
rows:
  map: {function: "table_prep:clean", args: {currency: "$"}}
  where: "amount > 0 AND status <> 'test'"
  holdout: {by: customer, splits: {validation: 0.15, test: "joined >= '2026-06-01'"}}
columns:
  amount: {type: number, dtype: float32}
  city: {type: label, missing: unknown}
  goods: {type: label, multiple: true}
  returned: {type: label}
  email: {drop: true}
  status: {drop: true}
shuffle: {}
index: {}
