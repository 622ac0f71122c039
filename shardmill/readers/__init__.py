"""Source files to Arrow rows, a format a file."""
