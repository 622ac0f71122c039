"""A user's Python generator as a source."""
