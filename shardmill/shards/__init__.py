"""The reshuffle stage: rows to shuffled shards, out of core."""
