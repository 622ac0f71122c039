"""Decoders, which turn the files that shards keep encoded into arrays as batches are loaded."""
