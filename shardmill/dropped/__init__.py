"""The rows that a build dropped, read again from its pinned sources with the readers."""
