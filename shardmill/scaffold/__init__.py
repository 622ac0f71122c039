"""Making a data project."""
