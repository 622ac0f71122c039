"""Bringing remote files over bad networks."""
