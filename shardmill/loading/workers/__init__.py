"""Decoding and transforming batches, in workers or in place."""
