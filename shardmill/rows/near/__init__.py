"""Near-duplicates: a row's MinHash signature, and the search for rows alike."""
