"""The stage graph, and all that shardmill asks of DVC."""
