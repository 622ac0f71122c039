"""Files that are only appended to, pinned as a piece for each append."""
