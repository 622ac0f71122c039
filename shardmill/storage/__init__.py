"""One interface to a folder or an object store, with one retry policy."""
