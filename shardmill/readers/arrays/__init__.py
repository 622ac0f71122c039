"""Files of arrays whose first axis is the row."""
