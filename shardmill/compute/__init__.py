"""Pure functions of Arrow and NumPy arrays, which writing and reading a revision share."""
