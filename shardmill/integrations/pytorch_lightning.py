"""FollowLoader, for a Trainer of the package `pytorch_lightning`."""

from shardmill.base.errors import require
from shardmill.integrations.lightning_follower import Follower

require("pytorch_lightning", "lightning", "FollowLoader")

from pytorch_lightning import Callback  # noqa: E402


class FollowLoader(Follower, Callback):
    """The callback of `shardmill.integrations.lightning`, for Lightning's other package."""
