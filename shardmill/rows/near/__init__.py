"""Near-duplicates: a text's words, a row's MinHash signature, and the search for rows alike."""
