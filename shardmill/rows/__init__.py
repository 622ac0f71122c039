"""The row pipeline: the steps under `rows` in params.yaml, a file each, and what runs them."""
