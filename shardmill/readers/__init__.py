"""The readers, which turn source files into Arrow rows.

`layouts` decides which files give rows together, as a `Source`. `dispatch` hands each source to its
format's module, whose `read` yields a `Chunk` of rows or a `BadRecord` at a time.
"""
