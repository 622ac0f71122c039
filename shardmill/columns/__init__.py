"""What columns mean: their types, classes, tokens and lengths."""
