"""Adapters for trainers that cannot take a Loader as it is."""
