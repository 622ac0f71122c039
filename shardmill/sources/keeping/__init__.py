"""This machine's copies of source files."""
