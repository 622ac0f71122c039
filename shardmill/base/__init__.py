"""Errors, sizes, digests, atomic writes and Git: what every layer needs."""
