"""The kinds of column, each described in one file for both writing and reading a revision."""
