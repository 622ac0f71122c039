"""All that shardmill asks of DVC. Much of this is DVC's private API: tests/pipeline pins it."""
