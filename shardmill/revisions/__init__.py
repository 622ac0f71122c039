"""Reading, checking and comparing revisions, wherever they are stored."""
