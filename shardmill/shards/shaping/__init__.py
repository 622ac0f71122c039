"""`rows.map` and `rows.where`, which stand between the readers and the columns."""
