"""What a set of files is: which give rows, and which belong together."""
