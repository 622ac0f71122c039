"""A revision's figures, for people."""
