"""All that shardmill asks of DVC. Much of this is DVC's private API: tests/pipeline pins it."""

from shardmill.pipeline.dvc_repo import patches  # noqa: F401
